"""`print(model)` with shapes added."""

from __future__ import annotations

from collections import defaultdict

from asciitree import LeftAligned
from asciitree.drawing import BOX_ASCII, BOX_LIGHT, BoxStyle
from asciitree.traversal import Traversal

from summarize.records.units import shapes_text
from summarize.render import captions
from summarize.render.names import copies_text, tags_text
from summarize.render.page import Line, Page, cell_width, joined
from summarize.view import View
from summarize.view.rows import Row


def render(view: View, page: Page) -> list[Line]:
    children: dict[int | None, list[int]] = defaultdict(list)
    for index, row in enumerate(view.rows):
        if row.item.kind != "rest":
            children[row.parent].append(index)

    def label(index: int | None) -> str:
        return page.text(captions.title(view)) if index is None else _label(view.rows[index], page)

    style = BoxStyle(gfx=BOX_ASCII if page.ascii else BOX_LIGHT, horiz_len=1, indent=0)
    style.child_tail = lambda line: f"{style.gfx['VERTICAL']}  {line}"
    style.last_child_tail = lambda line: f"   {line}"
    draw = LeftAligned(
        draw=style, traverse=Traversal(get_children=children.__getitem__, get_text=label)
    )
    body: list[Line] = [[(line, "")] for line in draw.render(None)[1:]]
    return captions.heading_lines(view, page)[:-1] + body + captions.closing_lines(view, page, body)


def _label(row: Row, page: Page) -> str:
    item = row.item
    head = f"{item.label}: {item.type}" if item.type and item.kind != "op" else item.label
    shapes = f"→ {shapes_text(item.outputs, 3)}" if item.outputs else ""
    after = joined(" ", copies_text(item.repeat), shapes, tags_text(row))
    tail = page.text(f" {after}") if after else ""
    room = page.width - 3 * row.depth - cell_width(tail)
    head = page.shorten(page.text(head), max(room, 12))
    room -= cell_width(head) + 2
    if item.settings and room > 3 and not item.is_merged:
        head += f"({page.shorten(page.text(item.settings), room)})"
    return head + tail
