"""Whether a result should print itself, from what its caller's code does next."""

from __future__ import annotations

import dis
from types import FrameType

_PRINTERS = ("print", "display", "pprint")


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
    for step in reversed(done):
        pushed += dis.stack_effect(step.opcode, step.arg, jump=False)
        pushed -= step.opname == "JUMP_FORWARD"  # only one side of `a if b else c` runs
        if pushed > 1 and step.opname != "PUSH_NULL":
            return step.argval
    return None
