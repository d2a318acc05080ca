"""The names that the user's running code has for its tensors and models."""

from __future__ import annotations

import inspect
import sys
import traceback
from types import FrameType

from summarize.capture.recording.source_lines import is_outside_torch

_MAY_HOLD_LOCALS = frozenset({"locals", "vars", "exec", "f_locals"})


def variable_name(value: object) -> str:
    """What the user's code that is running calls the value, if it has a variable for it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_outside_torch(frame):
            variables = (*_locals_of(frame), *frame.f_globals.items())
            return next((key for key, item in variables if item is value and key[0] != "_"), "")
    return ""


def _locals_of(frame: FrameType) -> list[tuple[str, object]]:
    # Before Python 3.13, `f_locals` refills the dict that `locals()` gave, and the frame keeps it.
    is_copied = sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copied and not _MAY_HOLD_LOCALS.isdisjoint(frame.f_code.co_names):
        return []
    variables = frame.f_locals
    found = list(variables.items())
    if is_copied and not frame.f_trace:
        variables.clear()  # or it would keep every tensor alive
    return found
