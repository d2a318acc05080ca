"""Whether a result should print itself, from what its caller's code does next."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import FrameType

_PRINTERS = ("print", "display", "pprint")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_DEAD_ENDS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "RETURN_", "RERAISE")


def should_print(verbose: bool | None, caller: FrameType) -> bool:
    """By default not if a prompt, a notebook or `print` is about to show the result."""
    if verbose is not None:
        return bool(verbose)
    code = list(dis.get_instructions(caller.f_code))
    done = [step for step in code if step.offset <= caller.f_lasti]
    following = code[len(done)]
    if following.opname == "PRINT_EXPR" or following.argrepr == "INTRINSIC_PRINT":
        return False
    return not ("CALL" in following.opname and _below_the_result(done) in _PRINTERS)


def _below_the_result(done: list[dis.Instruction]) -> object:
    """The name that was put on the stack just before the expression that has now ended."""
    pushed = 0
    for step, jumps in _way_back(done):
        pushed += dis.stack_effect(step.opcode, step.arg, jump=jumps)
        if pushed > 1 and step.opname != "PUSH_NULL":
            return step.argval
    return None


def _way_back(done: list[dis.Instruction]) -> Iterator[tuple[dis.Instruction, bool]]:
    """Instructions that can have led to the last one, backwards, and whether each jumped."""
    later = done[-1]
    yield later, False
    must_jump = False
    for step in reversed(done[:-1]):
        must_jump |= step.opname.startswith(_DEAD_ENDS)
        if not must_jump or (step.opcode in _JUMPS and step.argval == later.offset):
            yield step, must_jump
            later, must_jump = step, False
