"""One line a step, for grep and diff."""

from __future__ import annotations

from summarize.records.units import shapes_text
from summarize.render.names import row_names, source_names
from summarize.render.page import Page
from summarize.view import View


def render(view: View, page: Page) -> str:
    names, sources = row_names(view), source_names(view)
    lines = []
    for index, row in enumerate(view.rows):
        if not row.is_vertex:
            continue
        item = row.item
        kind = (
            item.kind
            if item.is_boundary
            else item.label
            if item.kind == "op"
            else item.kind
            if item.kind in ("ops", "more")
            else item.type or item.label
        )
        line = f"{names[index]} = {kind}({sources[index]})"
        if item.outputs:
            line += f" -> {shapes_text(item.outputs, 8)}"
        turns = "in a loop" * row.in_loop
        remarks = [
            f"×{row.copies}" * (row.copies > 1),
            turns,
            item.alarm,
            item.node.remark if item.node else "",
        ]
        comment = ", ".join(map(str, filter(None, remarks)))
        lines.append(page.text(f"{line}  # {comment}" if comment else line))
    return "\n".join(lines)
