"""Refusing to let a pass save its made-up values in a file.

`torch.save` and `open` empty a file before they look at any tensor, so the refusal has to come
from those calls themselves. Text files, such as logs, are written as in any other call.
"""

from __future__ import annotations

import builtins
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from summarize.engine.recording_mode import RecordingMode
from summarize.engine.tensors import torch_private
from summarize.process.overrides import override_function
from summarize.records.unsupported import UnsupportedError


@contextmanager
def file_writes_refused(dispatch_mode: RecordingMode) -> Iterator[None]:
    """In this thread, raise UnsupportedError before tensors' values could go into a file."""
    checked_open = partial(_open, dispatch_mode)
    with (
        override_function(*torch_private.START_OF_SAVE, _before_torch_save),
        override_function(builtins, "open", checked_open),
        override_function(io, "open", checked_open),
    ):
        yield


def _before_torch_save(original: Callable[[Any], None], file: Any) -> None:
    if not isinstance(file, io.BytesIO):
        raise _refusal(getattr(file, "name", file))
    original(file)


def _open(
    dispatch_mode: RecordingMode,
    original: Callable[..., Any],
    /,
    file: Any,
    mode: str = "r",
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Refuse to write bytes over a file's contents, or to any file once values have left torch."""
    writes_bytes = "b" in mode and not set(mode).isdisjoint("wax+")
    if writes_bytes and not isinstance(file, int):
        has_contents = os.path.isfile(file) and os.path.getsize(file) > 0
        if has_contents or dispatch_mode.unseen.has_exported:
            raise _refusal(file)
    return original(file, mode, *args, **kwargs)


def _refusal(file: object) -> UnsupportedError:
    name = os.path.basename(os.fsdecode(file)) if isinstance(file, (str, os.PathLike)) else "a file"
    return UnsupportedError(
        f"it would write the made-up values of a trial run to {name}; leave the saving out"
    )
