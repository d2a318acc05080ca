"""What the reports on memory, diffs and comparisons share: the ways to show and save them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from summarize.process.files import write_whole
from summarize.render import formats
from summarize.render.page import Drawing, Line, Page, cell_width, pad, plain
from summarize.render.terminal import printing

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions
    from rich.segment import Segment


class Report:
    """The base of a result that can be shown as a table or as Markdown. Subclasses add formats."""

    def _lines(self, page: Page) -> list[Line]:
        raise NotImplementedError

    def _markdown(self, page: Page) -> str:
        raise NotImplementedError

    def _formats(self) -> dict[str, Callable[[Page], Drawing]]:
        return {"table": self._lines, "markdown": self._markdown}

    def render(
        self, format: str = "table", *, width: int | None = None, ascii: bool = False
    ) -> str:
        """The report as text without colour codes."""
        return plain(self._draw(format, Page.of(width, ascii)))

    def show(self, format: str = "table", *, width: int | None = None, ascii: bool = False) -> None:
        """Print the report, in colour on a terminal."""
        printing.show(lambda page: self._draw(format, page), width, ascii)

    def to_markdown(self) -> str:
        """The report as Markdown."""
        return self.render("markdown")

    def save(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        width: int | None = None,
        ascii: bool = False,
    ) -> None:
        """Write a file, in the format that its suffix names unless `format` does."""
        format = formats.format_for(path, format)
        text = self.render(format, width=width or formats.FILE_WIDTH, ascii=ascii)
        write_whole(path, formats.file_text(path, format, text))

    def __repr__(self) -> str:
        return self.render()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        return printing.for_rich(self._lines, options)

    def _draw(self, format: str, page: Page) -> Drawing:
        if format not in (known := self._formats()):
            raise ValueError(
                f"this report has no format {format!r}; choose from {', '.join(known)}"
            )
        return known[format](page)


def grid_lines(rows: Sequence[Sequence[str]], page: Page, *, left: int = 1) -> list[Line]:
    """Align rows below the first, which is the header. All but `left` columns hold figures."""
    cells = [list(map(page.text, row)) for row in rows]
    widths = [max(map(cell_width, column)) for column in zip(*cells)]
    texts = [
        "  ".join(pad(cell, widths[at], right=at >= left) for at, cell in enumerate(row))
        for row in cells
    ]
    return [[(text, "" if at else "bold")] for at, text in enumerate(texts)]
