"""Tests of type and identity in a model's code. No hook hears of them, so we read the bytecode."""

from __future__ import annotations

import dis
import sys
from collections import defaultdict
from functools import lru_cache
from types import CodeType

_AT_HOME_WITH_PROXIES = (
    "summarize.",
    "torch.fx.",
    "torch.overrides.",
    "torch.nn.parameter.",
    "torch.nn.modules.module.",
)
_LOADS_OF_CONSTANTS = ("LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_GLOBAL")


def caller_tests_a_type() -> bool:
    """Whether the line that reached a proxy's `__class__` property is testing its type.

    `isinstance` looks at that property whenever the real class does not match, and so does torch
    for every argument.
    """
    frame = sys._getframe(2)
    if f"{frame.f_globals.get('__name__')}.".startswith(_AT_HOME_WITH_PROXIES):
        return False
    words = _words_by_line(frame.f_code)[frame.f_lineno]
    return not words.isdisjoint(("isinstance", "__class__", "MATCH_CLASS"))


@lru_cache(maxsize=1024)
def _words_by_line(code: CodeType) -> dict[int, set[str]]:
    """The names and the kinds of instruction on each line."""
    starts = dict(dis.findlinestarts(code))
    words: dict[int, set[str]] = defaultdict(set)
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        words[line].add(instruction.opname)
        if instruction.opcode in dis.hasname:
            words[line].add(instruction.argval)
    return words


@lru_cache(maxsize=1024)
def tests_for_exact_tensor(code: CodeType) -> bool:
    """Whether some test is like `type(x) is Tensor`, which no subclass of Tensor satisfies."""
    if any(map(tests_for_exact_tensor, _inner_code(code))):
        return True
    if "Tensor" not in code.co_names:
        return False
    names_tensor = takes_type = False  # in the expression so far
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        if names_tensor and takes_type and name in ("IS_OP", "COMPARE_OP", "CONTAINS_OP"):
            return True
        if "JUMP" in name or name.startswith(("STORE", "POP_TOP")):
            names_tensor = takes_type = False
        elif instruction.opcode in dis.hasname:
            names_tensor |= value == "Tensor"
            takes_type |= value == "__class__" or (value, name) == ("type", "LOAD_GLOBAL")
    return False


@lru_cache(maxsize=1024)
def compares_identity(code: CodeType) -> bool:
    """Whether the code may tell a tensor from a view of it.

    It does if it calls `id`, or has an `is` whose right side is neither a constant nor a global.
    """
    if not {"id", "is_", "is_not"}.isdisjoint(code.co_names):
        return True
    if any(map(compares_identity, _inner_code(code))):
        return True
    if dis.opmap["IS_OP"] not in code.co_code[::2]:  # the usual case, and quick to see
        return False
    instructions = (i.opname for i in dis.get_instructions(code))
    names = [name for name in instructions if name not in ("LOAD_ATTR", "EXTENDED_ARG")]
    return any(b == "IS_OP" and a not in _LOADS_OF_CONSTANTS for a, b in zip(names, names[1:]))


def _inner_code(code: CodeType) -> list[CodeType]:
    """The code of the lambdas, comprehensions and functions that are defined in this code."""
    return [constant for constant in code.co_consts if type(constant) is CodeType]
