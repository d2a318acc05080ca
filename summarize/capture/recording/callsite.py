"""What the user's own source code says: where we are in it, and whether it tests a type."""

from __future__ import annotations

import dis
import inspect
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FrameType

from summarize.records.source_line import SourceLine

_NOT_THE_USERS = ("summarize.", "torch.", "contextlib.")
_MAY_HOLD_LOCALS = frozenset({"locals", "vars", "exec", "f_locals"})
_AT_HOME_WITH_PROXIES = (
    "summarize.",
    "torch.fx.",
    "torch.overrides.",
    "torch.nn.parameter.",
    "torch.nn.modules.module.",
)


def _module_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def variable_name(value: object) -> str:
    """What the user's code that is running calls the value, if it has a variable for it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if not _module_of(frame).startswith(_NOT_THE_USERS):
            scopes = (*locals_of(frame), *frame.f_globals.items())
            return next((key for key, item in scopes if item is value and key[0] != "_"), "")
    return ""


def locals_of(frame: FrameType) -> list[tuple[str, object]]:
    # Before Python 3.13, `f_locals` refills the dict that `locals()` gave, and the frame keeps it.
    is_copied = sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copied and not _MAY_HOLD_LOCALS.isdisjoint(frame.f_code.co_names):
        return []
    variables = frame.f_locals
    found = list(variables.items())
    if is_copied and not frame.f_trace:
        variables.clear()  # or it would keep every tensor alive
    return found


def current_user_line() -> SourceLine | None:
    return _first_user_line(traceback.walk_stack(sys._getframe()))


def line_that_raised(error: BaseException) -> SourceLine | None:
    return _first_user_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first_user_line(frames: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
    for frame, number in frames:
        if not _module_of(frame).startswith(_NOT_THE_USERS):
            path = frame.f_code.co_filename
            return SourceLine(os.path.basename(path), number, path=path).with_text()
    return None


def caller_tests_a_type() -> bool:
    """Whether the line that reached a proxy's `__class__` property is testing its type.

    `isinstance` looks at that property whenever the real class does not match, and so does torch
    for every argument.
    """
    frame = sys._getframe(2)
    if _module_of(frame).startswith(_AT_HOME_WITH_PROXIES):
        return False
    words = _words_by_line(frame.f_code)[frame.f_lineno]
    return not words.isdisjoint(("isinstance", "__class__", "MATCH_CLASS"))


@lru_cache(maxsize=1024)
def tests_for_exact_tensor(code: CodeType) -> bool:
    """Whether some test is like `type(x) is Tensor`, which no subclass of Tensor satisfies."""
    if any(tests_for_exact_tensor(inner) for inner in code.co_consts if type(inner) is CodeType):
        return True
    if "Tensor" not in code.co_names:
        return False
    clause: set[object] = set()
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        is_about_types = "Tensor" in clause and clause & {"global type", "__class__"}
        if is_about_types and name in ("IS_OP", "COMPARE_OP", "CONTAINS_OP"):
            return True
        if "JUMP" in name or name.startswith(("STORE", "POP_TOP")):
            clause.clear()
        elif instruction.opcode in dis.hasname:
            clause |= {value, f"global {value}" * (name == "LOAD_GLOBAL")}
    return False


@lru_cache(maxsize=1024)
def _words_by_line(code: CodeType) -> dict[int, set[str]]:
    starts = dict(dis.findlinestarts(code))
    words: dict[int, set[str]] = defaultdict(set)
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        words[line].add(instruction.opname)
        if instruction.opcode in dis.hasname:
            words[line].add(instruction.argval)
    return words
