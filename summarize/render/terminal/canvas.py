"""A grid of styled characters, on which boxes, frames and wires are drawn."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from summarize.render.page import Line, cell_width
from summarize.view.layout.wires import Wire

_UP, _DOWN, _LEFT, _RIGHT = 1, 2, 4, 8
_WIRES = " │││─╯╮┤─╰╭├─┴┬┼"  # indexed by the directions in which a wire leaves the cell
_ASCII = str.maketrans("│─╯╮┤╰╭├┴┬┼┌┐└┘▼┄┆", "|-+++++++++++++v.:")


class Canvas:
    def __init__(self, width: int, height: int, *, ascii: bool) -> None:
        self._ascii = ascii
        self._glyphs = [[" "] * width for _ in range(height)]
        self._styles = [[""] * width for _ in range(height)]

    def draw(self, x: int, y: int, glyphs: str, style: str) -> None:
        self._glyphs[y][x : x + len(glyphs)] = glyphs.translate(_ASCII) if self._ascii else glyphs
        self._styles[y][x : x + len(glyphs)] = [style] * len(glyphs)

    def write(self, x: int, y: int, words: str, style: str) -> None:
        if width := cell_width(words):
            self._glyphs[y][x : x + width] = [words] + [""] * (width - 1)
            self._styles[y][x : x + width] = [style] * width

    def outline(self, x: int, y: int, width: int, height: int, style: str, *, frame: bool) -> None:
        top, side, bottom = ("╭┄╮", "┆", "╰┄╯") if frame else ("┌─┐", "│", "└─┘")
        if frame and self._ascii:
            top, bottom = "...", ":.:"
        for at, (left, middle, right) in ((y, tuple(top)), (y + height - 1, tuple(bottom))):
            self.draw(x, at, left + middle * (width - 2) + right, style)
        for at in range(y + 1, y + height - 1):
            self.draw(x, at, side, style)
            self.draw(x + width - 1, at, side, style)

    def wires(self, wires: Iterable[Wire]) -> None:
        """Draw the wires. Where two from different sources cross, the vertical one is unbroken."""
        cells: dict[tuple[int, int], dict[int, int]] = {}  # each source's directions in each cell
        for source, x, y, length, vertical in wires:
            if not length:
                continue
            back, ahead = (_UP, _DOWN) if vertical else (_LEFT, _RIGHT)
            for at in range(length + 1):
                cell = cells.setdefault((x, y + at) if vertical else (x + at, y), {})
                directions = (back if at else 0) | (ahead if at < length else 0)
                cell[source] = cell.get(source, 0) | directions
        for (x, y), cell in cells.items():
            directions, *others = cell.values()
            self.draw(x, y, "│" if others else _WIRES[directions], "cyan")

    def lines(self) -> list[Line]:
        lines: list[Line] = []
        for glyphs, styles in zip(self._glyphs, self._styles):
            lines.append([])
            start = 0
            for style, run in groupby(styles):
                stop = start + len(list(run))
                lines[-1].append(("".join(glyphs[start:stop]), style))
                start = stop
        return lines
