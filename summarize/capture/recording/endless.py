"""Finding a `while` loop that has no way out, long before the limit on steps would."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import textwrap
import traceback
from functools import lru_cache
from types import CodeType, FrameType

from summarize.capture.recording.callsite import locals_of
from summarize.records.unsupported import TooLong

STEPS_BETWEEN_LOOKS = 5_000
_PACKAGE = __name__.partition(".")[0]
_EXITS = (ast.Break, ast.Return, ast.Raise, ast.Yield, ast.YieldFrom)


def refuse_endless_loop() -> None:
    """Raises TooLong if the model is now inside such a loop."""
    # Not from this frame on: a list that held it would be a cycle, and keep tensors alive.
    stack = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    while not str(stack.pop().f_globals.get("__name__")).startswith(f"{_PACKAGE}."):
        pass  # these frames called us, and may loop as they like
    for frame in stack:
        if any(_cannot_end(loop, frame) for loop in _loops_without_exit(frame.f_code)):
            raise TooLong(f"a `while` loop in `{frame.f_code.co_name}` has no way out")


def _cannot_end(loop: ast.While, frame: FrameType) -> bool:
    """Whether the frame is in the loop, and its test reads only numbers that it never sets."""
    if not loop.body[0].lineno <= frame.f_lineno <= (loop.body[-1].end_lineno or 0):
        return False
    names = [node for node in ast.walk(loop) if isinstance(node, ast.Name)]
    changed = {name.id for name in names if not isinstance(name.ctx, ast.Load)}
    changed.update(frame.f_code.co_cellvars, frame.f_code.co_freevars)
    numbers = {name for name, value in locals_of(frame) if type(value) in (bool, int, float)}
    tested = {node.id for node in ast.walk(loop.test) if isinstance(node, ast.Name)}
    return tested <= numbers - changed


@lru_cache(maxsize=256)
def _loops_without_exit(code: CodeType) -> list[ast.While]:
    """None are known without the source, or where an exception may be the exit."""
    if not any("while " in line for line in linecache.getlines(code.co_filename)):
        return []
    try:
        lines, first = inspect.getsourcelines(code)
        tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    except (OSError, SyntaxError):
        return []
    if any(isinstance(node, ast.Try) for node in ast.walk(tree)) or "suppress" in code.co_names:
        return []
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.While))
    return [loop for loop in loops if not any(isinstance(n, _EXITS) for n in ast.walk(loop))]
