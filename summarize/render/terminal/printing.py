"""Printing through rich."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from summarize.render.page import Drawing, Line, Page

if TYPE_CHECKING:
    from rich.console import ConsoleOptions
    from rich.segment import Segment


def show(drawing: Callable[[Page], Drawing], width: int | None = None, ascii: bool = False) -> None:
    """Print in colour on a terminal, and in ASCII if the stream cannot take more."""
    from rich.console import Console
    from rich.segment import Segments

    console = Console(file=sys.stdout, force_jupyter=False)
    page = Page.of(width or console.width, ascii or not _can_encode(console.encoding))
    drawn = drawing(page)
    if isinstance(drawn, str):
        print(drawn.encode(console.encoding, "backslashreplace").decode(console.encoding))
    else:
        with console.capture() as styled:  # by itself, rich would exit if the pipe is closed
            console.print(Segments(segments(drawn, styled=not console.no_color)), crop=False)
        print(styled.get(), end="", flush=True)


def segments(lines: list[Line], *, styled: bool = True) -> Iterator[Segment]:
    """Convert lines for rich. Its Table would be slow, and its markup would eat `[i]` in a name."""
    from rich.segment import Segment
    from rich.style import Style

    for line in lines:
        end = max((at for at, (text, _) in enumerate(line) if text.strip()), default=-1)
        for at, (text, style) in enumerate(line[: end + 1]):
            yield Segment(
                text.rstrip() if at == end else text,
                Style.parse(style) if style and styled else None,
            )
        yield Segment.line()


def for_rich(drawing: Callable[[Page], Drawing], options: ConsoleOptions) -> Iterator[Segment]:
    """Draw for rich's console `options`. This is what a `__rich_console__` method returns."""
    lines = drawing(Page(options.max_width, not _can_encode(options.encoding)))
    assert not isinstance(lines, str)
    return segments(lines)


def _can_encode(encoding: str) -> bool:
    try:
        "●╭┄▼▁×".encode(encoding)
    except (UnicodeEncodeError, LookupError):
        return False
    return True
