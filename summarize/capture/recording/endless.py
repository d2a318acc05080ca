"""Telling a `while` loop that gets nowhere from one that is only long."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import textwrap
import traceback
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import Tensor

from summarize.capture.recording.callsite import locals_of
from summarize.records.obstacles import TooLong

STEPS_BETWEEN_LOOKS = 5_000
_PACKAGE = __name__.partition(".")[0]


class _Sighting(NamedTuple):
    """Where a frame is, and what its variables say of its progress."""

    line: int
    progress: dict[str, object]


class LoopWatch:
    """Looks at the model's Python frames now and then."""

    def __init__(self) -> None:
        self._last: dict[int, _Sighting] = {}

    def look(self) -> None:
        """Raises TooLong if, since the last look, a loop has come no nearer to any exit."""
        frames, before = _frames_of_the_model(), self._last
        if not any(_innermost_while(frame.f_code, frame.f_lineno) for frame in frames):
            self._last = {}
            return
        self._last = now = {id(frame): _sighting(frame) for frame in frames}
        # The innermost frame that has lasted is the one that turns. To hold a frame would keep its
        # tensors alive, and ids are used again, so a flag tells those that we have seen.
        lasting = next((f for f in frames if id(f) in before and not f.f_trace_lines), None)
        for frame in frames:
            frame.f_trace_lines = False
        if lasting and _is_stuck(lasting.f_code, before[id(lasting)], now[id(lasting)]):
            raise TooLong(
                f"a `while` loop in `{lasting.f_code.co_name}` took {STEPS_BETWEEN_LOOKS:,} steps "
                "in which no number or length that could end it changed"
            )


def _frames_of_the_model() -> list[FrameType]:
    """Those that we have called, innermost first."""
    stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    ours = [str(frame.f_globals.get("__name__")).startswith(f"{_PACKAGE}.") for frame in stack]
    outermost = len(ours) - ours[::-1].index(True)
    return [frame for frame, is_ours in zip(stack[:outermost], ours) if not is_ours]


def _sighting(frame: FrameType) -> _Sighting:
    has_loop = _innermost_while(frame.f_code, frame.f_lineno) is not None
    variables = locals_of(frame) if has_loop else []
    return _Sighting(frame.f_lineno, {name: _progress(x) for name, x in variables})


def _progress(value: Any, depth: int = 1) -> object:
    """What is equal if the value has got no further. A tensor's values are not looked at."""
    if value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, Tensor):
        return tuple(value.shape)
    if isinstance(value, (list, tuple, set, dict)):
        return [_progress(item, 0) if depth else id(item) for item in value]
    if hasattr(value, "__dict__") and not isinstance(value, Iterator):
        return {name: _progress(x, 0) for name, x in vars(value).items()} if depth else id(value)
    return object()  # it may have moved on, as an iterator does


def _is_stuck(code: CodeType, before: _Sighting, now: _Sighting) -> bool:
    loop = _innermost_while(code, now.line)
    if loop is None or loop is not _innermost_while(code, before.line):
        return False
    inside = list(ast.walk(loop))
    ends_otherwise = any(isinstance(node, (ast.Yield, ast.Try, ast.Global)) for node in inside)
    if ends_otherwise or "next" in _names_in(loop):
        return False
    can_leave = any(isinstance(node, (ast.Break, ast.Return, ast.Raise)) for node in inside)
    if (can_leave or not isinstance(loop.test, ast.Constant)) and any(
        isinstance(node, ast.For) and _spans(node, before.line) and _spans(node, now.line)
        for node in inside
    ):
        return False  # it may still be in its first turn
    tests = [node.test for node in inside if isinstance(node, ast.If) and can_leave]
    deciding = _names_in(loop.test, *tests)
    assignments = [node for node in inside if isinstance(node, (ast.Assign, ast.AugAssign))]
    for node in assignments * len(assignments):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        deciding |= _names_in(node.value) if deciding & _names_in(*targets) else set()
    is_same = (before.progress.get(name) == now.progress.get(name) for name in deciding)
    return bool(now.progress) and all(is_same)


def _names_in(*parts: ast.AST) -> set[str]:
    return {n.id for part in parts for n in ast.walk(part) if isinstance(n, ast.Name)}


def _spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _innermost_while(code: CodeType, line: int) -> ast.While | None:
    return next((loop for loop in reversed(_whiles_in(code)) if _spans(loop, line)), None)


@lru_cache(maxsize=256)
def _whiles_in(code: CodeType) -> list[ast.While]:
    """Outer ones first. None are known without the source."""
    if not any("while " in line for line in linecache.getlines(code.co_filename)):
        return []
    try:
        lines, first = inspect.getsourcelines(code)
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, SyntaxError):
        return []
    return [n for n in ast.walk(ast.increment_lineno(tree, first - 1)) if isinstance(n, ast.While)]
