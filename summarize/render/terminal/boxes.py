"""Boxes and arrows in text, top to bottom."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import product

from summarize.render import captions, diagram, names
from summarize.render.page import Line, Page, cell_width, wrap
from summarize.render.palette import COLOURS, family
from summarize.render.terminal import table
from summarize.render.terminal.canvas import Canvas
from summarize.view import View
from summarize.view.layout.placement import FRAME_WIDTH, Box, BoxLayout
from summarize.view.layout.ranks import TooWide, lay_out_layers
from summarize.view.layout.wires import Wire
from summarize.view.tree_item import TreeItem

_LONGEST_WORDS = 18
_UNBROKEN = re.compile(r"[◇↺@^] |\([^()]{,16}\)")  # a glyph and its name, or a short bracket


def render(view: View, page: Page) -> list[Line]:
    """Draw the boxes, closing modules until they fit. If they never do, draw the table instead."""
    too_deep = {
        row.item for row in view.rows if row.is_frame and FRAME_WIDTH * row.depth > page.width
    }
    narrowed = view.with_open(view.opened - too_deep) if too_deep else view
    while view.dataflow.nodes and any(row.is_vertex for row in narrowed.rows):
        drawing = _Drawing(narrowed, page)
        whole = drawing.fit()
        if whole and whole.width <= page.width:
            notes = [] if narrowed is view else ["Some modules are closed to fit the width."]
            body = drawing.paint(whole)
            closing = captions.closing_lines(narrowed, page, body, notes)
            return captions.heading_lines(view, page) + body + closing
        to_close = _widest_frames(narrowed, whole, page.width)
        if not to_close:
            break
        narrowed = narrowed.with_open(narrowed.opened - to_close)
    why = "The boxes do not fit the width, so the dataflow is drawn as lanes."
    if not view.dataflow.nodes:
        why = "No dataflow is known, so there are no boxes to draw."
    return table.render(view, page, lanes=True) + page.notes([why], captions.LABEL_WIDTH)


def _widest_frames(view: View, whole: Box | None, width: int) -> set[TreeItem]:
    """Choose the frames to close: those that make the drawing too wide, or else the deepest."""
    if whole and (rows := _too_wide(whole, width)):
        return {view.rows[row].item for row in rows}
    frames = [row for row in view.rows if row.is_frame]
    deepest = max((row.depth for row in frames), default=0)
    return {row.item for row in frames if row.depth == deepest}


def _too_wide(box: Box, room: int) -> list[int]:
    """Find the innermost frames wider than `room`. For each, list the frames in it, or itself."""
    rows = []
    for frame in box.children:
        if frame.children and frame.width > room and frame.row is not None:
            inner = [
                child.row for child in frame.children if child.children and child.row is not None
            ]
            rows += _too_wide(frame, room - FRAME_WIDTH) or inner or [frame.row]
    return rows


class _Drawing:
    """The boxes of one view on one page."""

    def __init__(self, view: View, page: Page) -> None:
        self._view, self._page = view, page
        self._words = diagram.box_texts(view, back=True)
        self._texts = cache(self._styles_of)

    def fit(self) -> Box | None:
        """Return the first placement that fits, or else the narrowest, or None if there is none."""
        width = self._page.width
        tried = []
        # Fewer boxes side by side come before tall, narrow boxes.
        roomy = [
            (width, False),
            (width * 3 // 4, False),
            (width * 3 // 4, True),
            (width * 5 // 8, True),
        ]
        for rooms, abreast in product([roomy, [(0, True)]], [math.inf, 3, 2, 1]):
            try:
                layers = lay_out_layers(self._view, self._view.wires, width // 2, abreast)
            except TooWide:
                continue
            for room, centred in rooms:
                box_layout = BoxLayout(
                    layers, self._sizes, lambda row: cell_width(self._title(row)), centred
                )
                tried.append(box_layout.place(None, room))
                if tried[-1].width <= width:
                    return tried[-1]
        return min(tried, key=lambda box: box.width, default=None)

    def _styles_of(self, row: int) -> list[list[str]]:
        """The lines of a box in its three styles: one line, two, and as many as the text needs."""
        words = diagram.BoxText(*map(self._page.text, self._words[row]))
        facts = [fact for fact in (words.shape, words.params) if fact]
        tall = [
            line
            for text in (words.label, words.type, words.remarks)
            for line in wrap(text, _LONGEST_WORDS, _UNBROKEN, cut_words=False)
        ]
        two_lines = [words.heading, "  ".join(facts)] if facts else [words.heading]
        return [["  ".join(two_lines)], two_lines, tall + facts]

    def _sizes(self, row: int) -> list[tuple[int, int]]:
        return [(max(map(cell_width, lines)) + 4, len(lines) + 2) for lines in self._texts(row)]

    def _title(self, row: int) -> str:
        """A frame's name. If it is long, the type is left out."""
        words, item = self._words[row], self._view.rows[row].item
        if cell_width(words.heading) > self._page.width // 2:
            words = words._replace(type=names.copies_text(item.repeat))
        return f" {self._page.text(words.heading)} "

    def paint(self, whole: Box) -> list[Line]:
        canvas = Canvas(whole.width, whole.height, ascii=self._page.ascii)
        placed = list(_positions(whole, 0, 0))
        for box, x, y in placed:
            if box.children and box.row is not None:
                canvas.outline(x, y, box.width, box.height, "dim", frame=True)
                canvas.write(x + box.title_x, y, self._title(box.row), "bold")
        canvas.wires(
            Wire(source, left + x, top + y, length, vertical)
            for box, x, y in placed
            for source, left, top, length, vertical in box.wires
        )
        for box, x, y in placed:
            if not box.children and box.row is not None:
                self._paint_box(canvas, box, box.row, x, y)
        return canvas.lines()

    def _paint_box(self, canvas: Canvas, box: Box, row: int, x: int, y: int) -> None:
        colour = COLOURS[family(self._view.rows[row].item)].terminal.replace("italic", "dim")
        canvas.outline(x, y, box.width, box.height, colour, frame=False)
        lines = self._texts(row)[box.style]
        if box.style == 0:  # one line, with the name to the left and the figures to the right
            heading, *facts = self._texts(row)[1]
            canvas.write(x + 2, y + 1, heading, "")
            for words in facts:
                canvas.write(x + box.width - 2 - cell_width(words), y + 1, words, "dim")
        else:
            for at, words in enumerate(lines):
                canvas.write(
                    x + (box.width - cell_width(words)) // 2, y + 1 + at, words, "dim" if at else ""
                )
        for port in box.ports_in.values():
            canvas.draw(x + port, y, "▼", "cyan")
        for port in box.ports_out.values():
            canvas.draw(x + port, y + box.height - 1, "┬", colour)


def _positions(box: Box, x: int, y: int) -> Iterator[tuple[Box, int, int]]:
    yield box, x, y
    for child in box.children:
        yield from _positions(child, x + child.x, y + child.y)
