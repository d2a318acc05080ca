"""Long work: room for it in the interpreter, a sign of life on a terminal, and a way to stop it."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from summarize.process.interpreter import MAX_NESTING, headroom
from summarize.process.interrupts import HeldInterrupts, allow_interrupt

PATIENCE_SECONDS = 1.5
_FRAME_SECONDS = 0.15
_SPINNER = "|/-\\"


class _StatusLine:
    """A line that leaves the cursor at its start, so that whatever is printed next covers it."""

    def __init__(self, activity: str, stream: TextIO) -> None:
        self._activity, self._stream = activity, stream
        self._start = time.monotonic()
        self._due = self._start + PATIENCE_SECONDS
        self._width = 0

    def update(self) -> None:
        now = time.monotonic()
        if now >= self._due:
            self._due, seconds = now + _FRAME_SECONDS, now - self._start
            glyph = _SPINNER[int(seconds / _FRAME_SECONDS) % len(_SPINNER)]
            self.show(f"{glyph} {self._activity} ({seconds:.0f} s)")

    def show(self, text: str) -> None:
        if text or self._width:
            print(text.ljust(self._width), end="\r", file=self._stream, flush=True)
            self._width = len(text)


class _ThisThread(threading.local):
    line: _StatusLine | None = None


_this_thread = _ThisThread()


@contextmanager
def working(activity: str) -> Iterator[None]:
    """A block of our own work. It should call `report_progress` often."""
    with HeldInterrupts(), headroom:
        outer = _this_thread.line
        if not outer and hasattr(sys.stderr, "isatty") and sys.stderr.isatty():
            _this_thread.line = _StatusLine(activity, sys.stderr)
        try:
            yield
        except RecursionError:
            raise ValueError(
                f"the model or its inputs are nested more than {MAX_NESTING} levels deep"
            ) from None
        finally:
            line, _this_thread.line = _this_thread.line, outer
            if line:
                line.show("")


def report_progress() -> None:
    """A safe moment: show that the work goes on, or end it if Ctrl-C was pressed."""
    allow_interrupt()
    if line := _this_thread.line:
        line.update()
