"""Draws the lanes, which are the lines of dataflow to the left of the table's rows."""

from __future__ import annotations

from functools import lru_cache

from summarize.view.layout.lanes import LaneRow

_ASCII = str.maketrans("●○◆◇│─├┤┼╰╯┴", "*o#@|-+++'''")


@lru_cache(maxsize=1024)
def draw_lanes(row: LaneRow, dot: str, *, tight: bool, ascii: bool) -> str:
    """Draw one row's lanes. The horizontal line passes over those that the row does not read."""
    joined = row.tapped | row.ended | ({row.column} if row.column is not None else set())
    left, right = min(joined, default=-1), max(joined, default=-1)
    glyphs = []
    for column in range(max([right, *row.passing]) + 1):
        if column == row.column:
            glyphs.append("◆" if row.has_undrawn_sources else dot)
        elif column in row.tapped:
            glyphs.append({left: "├", right: "┤"}.get(column, "┼"))
        elif column in row.ended:
            glyphs.append({left: "╰", right: "╯"}.get(column, "┴"))
        elif left < column < right:
            glyphs.append("─")
        else:
            glyphs.append("│" if column in row.passing else " ")
        if not tight:
            glyphs.append("─" if left <= column < right else " ")
    text = "".join(glyphs)
    return text.translate(_ASCII) if ascii else text
