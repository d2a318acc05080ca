"""Text on a page of known width: measuring it, and keeping users' words harmless."""

from __future__ import annotations

import shutil
import textwrap
from typing import NamedTuple

from summarize.records.units import printable

Span = tuple[str, str]  # text, and its style in rich's words
Line = list[Span]
Drawing = list[Line] | str  # the formats for the terminal give styled lines

_TO_ASCII = str.maketrans(
    {
        "×": "x",
        "–": "-",
        "·": "*",
        "²": "^2",
        "³": "^3",
        "…": "...",
        "≥": ">=",
        "≈": "~",
        "→": "->",
        "│": "|",
        "─": "-",
    }
    | {"├": "|", "└": "`", "█": "#", "◆": "#", "◇": "@", "↺": "^", "›": ">", "╭": ".", "╰": "'"}
    | dict(zip("▁▂▃▄▅▆▇", "_.,:-=+"))
)
# Our own glyphs take one cell each, which saves importing rich's tables.
_NARROW = dict.fromkeys([*_TO_ASCII, *map(ord, "●○┤┼╯┴")], " ")


class Page(NamedTuple):
    """The width that there is, and whether only ASCII may be used."""

    width: int
    ascii: bool = False

    @classmethod
    def of(cls, width: int | None, ascii: bool) -> Page:
        if width is not None and (
            isinstance(width, bool) or not isinstance(width, int) or width < 1
        ):
            raise ValueError(f"width must be a number of columns such as 80, not {width!r}")
        return cls(width or shutil.get_terminal_size().columns, ascii)

    def text(self, words: str) -> str:
        """The words as this page can show them."""
        words = printable(words)
        if self.ascii and not words.isascii():
            return (
                words.replace(" · ", " | ")
                .translate(_TO_ASCII)
                .encode("ascii", "backslashreplace")
                .decode()
            )
        return words

    def shorten(self, words: str, room: int) -> str:
        if cell_width(words) <= room:
            return words
        return self.head(words, room - 1) + ("~" if self.ascii else "…") if room > 0 else ""

    def head(self, words: str, room: int) -> str:
        """As much of the start of the words as fits."""
        words = words[:room]
        while cell_width(words) > room:
            words = words[:-1]
        return words

    def paragraph(
        self, words: str, style: str = "", label: str = "", label_style: str = "bold"
    ) -> list[Line]:
        """Wrapped words, hanging from a label."""
        room = max(self.width - len(label), 12)
        words = self.text(words)
        lines = [words]
        while (
            any(cell_width(line) > max(self.width - len(label), 12) for line in lines) and room > 1
        ):
            # A figure stays on one line with its unit.
            glued = words
            for unit in ("KiB", "MiB", "GiB", "TiB"):
                glued = glued.replace(f" {unit}", f"\0{unit}")
            lines = [
                line.replace("\0", " ")
                for line in textwrap.wrap(glued, room, break_on_hyphens=False)
            ]
            room -= 2
        labels = [label] + [" " * len(label)] * (len(lines) - 1)
        return [[(first, label_style), (line, style)] for first, line in zip(labels, lines)]


def cell_width(words: str) -> int:
    if words.isascii() or words.translate(_NARROW).isascii():
        return len(words)
    from rich.cells import cell_len

    return cell_len(words)


def pad(words: str, width: int, right: bool = False) -> str:
    space = " " * (width - cell_width(words))
    return space + words if right else words + space


def plain(drawing: Drawing) -> str:
    """The text without its styles."""
    if isinstance(drawing, str):
        return drawing
    return "\n".join("".join([text for text, _ in line]).rstrip() for line in drawing)
