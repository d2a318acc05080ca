"""The `edges` format: one line for each step, with its sources, for grep and diff."""

from __future__ import annotations

from summarize.records.units import shapes_text
from summarize.render.names import copies_text, row_names, source_names
from summarize.render.page import Page, joined
from summarize.view import View
from summarize.view.tree_item import TreeItem


def render(view: View, page: Page) -> str:
    view = view.with_all_layers()
    names, sources = row_names(view), source_names(view)
    lines = []
    for index in view.vertices:
        row, item = view.rows[index], view.rows[index].item
        line = f"{names[index]} = {_callee(item)}({sources[index]})"
        if item.outputs:
            line += f" -> {shapes_text(item.outputs, 8)}"
        comment = joined(
            ", ",
            copies_text(row.copies),
            "in a loop" if row.in_loop else "",
            str(item.alarm or ""),
            item.node.remark if item.node else "",
        )
        lines.append(page.text(joined("  # ", line, comment)))
    return "\n".join(lines)


def _callee(item: TreeItem) -> str:
    if item.kind in ("input", "output", "ops", "more"):
        return item.kind
    if item.kind == "op":
        return item.label
    return item.type or item.label
