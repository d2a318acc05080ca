"""All that stands left of the table's figures: the lanes, the tree's guides and the names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from summarize.render import names
from summarize.render.page import Line, Page, Span, cell_width
from summarize.render.palette import COLOURS, family
from summarize.render.settings import defining_settings
from summarize.render.terminal.gutter import draw_lanes
from summarize.view import View
from summarize.view.layout.lanes import LaneRow
from summarize.view.tags import NEVER_RAN
from summarize.view.tree_item import TreeItem


class Name(NamedTuple):
    """The styled pieces of a row's name, in their order on the line."""

    guide: Span
    label: Span
    type: Span
    copies: Span
    reads: Span
    tags: Span


_NOTHING: Span = ("", "")
_WITH_EXAMPLES = ("ops", "rest")


def width_of(spans: Iterable[Span]) -> int:
    return cell_width("".join([text for text, _ in spans]))


def _first_and_count(chain: TreeItem) -> str:
    return f"{chain.children[0].type or chain.children[0].label} › {len(chain.children) - 1} more"


class Margin:
    """Draws each row's margin: with less spacing if `tight`, and shorter types if `short`.

    `needed` is the width at which all names fit, `wanted` that at which their settings do too, and
    `useful` that at which nothing is left out.
    """

    def __init__(
        self, view: View, page: Page, lanes: list[LaneRow], *, tight: bool, short: bool
    ) -> None:
        self._view, self._page, self._lanes, self._tight = view, page, lanes, tight
        self.shortener = names.TypeShortener(view) if short else None
        self._reads = names.named_reads(view) if lanes else {}
        self._loop_lines = self._draw_loop_lines() if lanes else {}
        self._gutter = [self._draw(lane, self._dot(at)) for at, lane in enumerate(lanes)]
        self.gutter_width = max(map(len, self._gutter), default=0)
        self.header = " Layer" if lanes else "Layer"
        self._names = [self._name(at) for at in range(len(view.rows))]
        self._with_settings = [
            self._name(at, settings) if (settings := defining_settings(row)) else self._names[at]
            for at, row in enumerate(view.rows)
        ]
        self.needed, self.wanted = self._widest(self._names), self._widest(self._with_settings)
        self.useful = max([self.wanted, *map(width_of, self._names)])

    def _widest(self, row_names: list[Name]) -> int:
        # The examples after a count of ops are not worth a column.
        widths = [
            width_of(name._replace(type=_NOTHING) if row.item.kind in _WITH_EXAMPLES else name)
            for name, row in zip(row_names, self._view.rows)
        ]
        return max([len(self.header), *widths])

    def lines(self, at: int, room: int) -> tuple[list[Line], int]:
        """Return the row's lines, and the index of the one that leaves room for the figures.

        If the name is wider than `room`, its type or its settings go, or it takes more lines.
        """
        for choice in self._choices_with_settings(at):
            if width_of(choice) <= room:
                return [self._line(at, list(choice))], 0
        name, item = self._names[at], self._view.rows[at].item
        while item.kind in _WITH_EXAMPLES and width_of(name) > room and "," in name.type[0]:
            name = name._replace(type=(name.type[0].rpartition(",")[0], name.type[1]))
        if item.kind == "chain" and width_of(name) > room and "›" in item.type:
            name = self._name(at, type_text=_first_and_count(item))
        bare = name._replace(type=_NOTHING)
        if width_of(name) <= room:
            return [self._line(at, list(name))], 0
        if width_of(bare) <= room and names.is_descriptive(item):
            return [self._line(at, list(bare))], 0
        if width_of(name[:4]) <= room:
            return [self._line(at, list(name[:4])), *self._continued(at, list(name[4:]))], 0
        if width_of(bare[:4]) <= room:
            return [self._line(at, list(bare[:4])), *self._continued(at, [name.type, *name[4:]])], 0
        # The name runs across the columns, and the figures go below it.
        first, *rest = self._wrapped(name.guide, list(name[1:]))
        lines = [self._line(at, first), *(self._line(at, line, below=True) for line in rest)]
        return [*lines, self._line(at, [], below=True)], len(lines)

    def _name(self, at: int, settings: str = "", type_text: str | None = None) -> Name:
        """The row's name with these settings, and with `type_text` in place of its own type."""
        row, text = self._view.rows[at], self._page.text
        item, colour = row.item, COLOURS[family(row.item)].terminal
        inactive = item.kind in ("rest", "more") or NEVER_RAN in item.tags
        is_op = item.kind in ("op", "ops")
        if inactive:
            style = "dim"
        elif is_op or not item.type:
            style = colour
        else:
            style = "bold" if row.is_open else ""
        type_style = "dim" if is_op or item.kind == "rest" else colour
        label, kind = item.label, item.type if type_text is None else type_text
        if self.shortener:
            label, kind = names.short_label(item), self.shortener.shorten(kind)
        if settings:
            label, kind = names.with_settings(label, kind, settings)
        reads, tags = self._reads.get(at), names.tags_text(row)
        return Name(
            (text(self._guide(at)), "dim"),
            (text(label), style),
            (text(names.type_separator(item) + kind) if kind else "", type_style),
            (text(f" ×{item.repeat}") if item.repeat > 1 else "", "bold"),
            (text(f" {reads}") if reads else "", "cyan"),
            (text(f" {tags}") if tags else "", "bold red" if item.alarm else "dim"),
        )

    def _choices_with_settings(self, at: int) -> Iterator[Name]:
        """The row's name with its settings, and then shorter ways to keep them."""
        row = self._view.rows[at]
        yield self._with_settings[at]
        if settings := defining_settings(row):
            brief = defining_settings(row, brief=True)
            yield self._name(at, brief)
            if row.item.kind == "chain" and "›" in row.item.type:
                yield self._name(at, brief, _first_and_count(row.item))
            elif names.is_descriptive(row.item):
                yield self._name(at, settings, "")

    def _guide(self, at: int) -> str:
        row, gap = self._view.rows[at], "" if self._tight else " "
        if not self._lanes:
            return names.guide(row, gap)
        # Beside lanes, a second set of branching lines would be mistaken for them.
        spaces = " " + (" " + gap) * (row.depth - 1)
        if at in self._loop_lines:
            column, glyph = self._loop_lines[at]
            return f"{spaces[:column]}{glyph}{spaces[column:]}" + (" " if self._tight else "")
        return spaces

    def _draw_loop_lines(self) -> dict[int, tuple[int, str]]:
        """Draw the line from each loop's end back to its start: a column and a glyph per row."""
        rows, glyphs = self._view.rows, {}
        for at, row in enumerate(rows):
            if row.item.kind != "loop" or row.in_loop:
                continue
            stop = next((i for i in range(at + 1, len(rows)) if not rows[i].in_loop), len(rows))
            upwards = [edge for edge in self._view.back_edges if at < edge[1] < edge[0] < stop]
            if not upwards:
                continue
            top, bottom = min(target for _, target in upwards), max(source for source, _ in upwards)
            column = row.depth if self._tight else 2 * row.depth
            for inner in range(at + 1, stop):
                glyphs[inner] = column, "│" if top < inner < bottom else " "
            glyphs[top], glyphs[bottom] = (column, "╭"), (column, "╰")
        return glyphs

    def _dot(self, at: int) -> str:
        if at in self._view.named:
            return "◇"
        return "○" if self._view.rows[at].item.is_boundary else "●"

    def _draw(self, lane: LaneRow, dot: str) -> str:
        return draw_lanes(lane, dot, tight=self._tight, ascii=self._page.ascii)

    def _line(self, at: int, spans: Line, *, below: bool = False) -> Line:
        if not self._lanes:
            return [_NOTHING, *spans]
        lanes = self._draw(LaneRow(None, self._lanes[at].below), "") if below else self._gutter[at]
        return [(lanes.ljust(self.gutter_width), "cyan"), *spans]

    def _continued(self, at: int, spans: Line) -> list[Line]:
        guide = self._guide(at).translate(str.maketrans("├╭└╰", "││  ")) + " "
        wrapped = self._wrapped((self._page.text(guide), "dim"), spans)
        return [self._line(at, line, below=True) for line in wrapped]

    def _wrapped(self, guide: Span, spans: Line) -> list[Line]:
        """Wrap the spans to the page's width, and indent further lines past the guide."""
        free = self._page.width - self.gutter_width
        guide = guide[0][: free // 2], guide[1]
        lines: list[Line] = [[guide]]
        for text, style in spans:
            while width_of([*lines[-1], (text, style)]) > free:
                if len(lines[-1]) == 1:  # not even a line of its own is enough
                    part = self._page.head(text, max(free - len(guide[0]), 2))
                    lines[-1].append((part, style))
                    text = text[len(part) :]
                lines.append([(" " * len(guide[0]), "")])
            if text:
                lines[-1].append((text, style))
        return [line for line in lines if len(line) > 1]
