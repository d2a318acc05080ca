"""A sign of life on a terminal's stderr while work takes long. It leaves no trace."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

PATIENCE_SECONDS = 1.5
_one_at_a_time = threading.Lock()


@contextmanager
def progress(activity: str) -> Iterator[None]:
    stream = sys.stderr
    if not (stream and stream.isatty()) or not _one_at_a_time.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    spinner = threading.Thread(target=_spin, args=(activity, stream, done), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        done.set()
        _one_at_a_time.release()
        spinner.join()


def _spin(activity: str, stream: TextIO, done: threading.Event) -> None:
    start = time.monotonic()
    if done.wait(PATIENCE_SECONDS):
        return
    for glyph in itertools.cycle("|/-\\"):
        line = f"{glyph} {activity} ({time.monotonic() - start:.0f} s)"
        print(f"\r{line}", end="", file=stream, flush=True)
        if done.wait(0.15):
            print("\r" + " " * len(line) + "\r", end="", file=stream, flush=True)
            return
