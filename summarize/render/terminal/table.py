"""The default format: tree, dataflow and figures in the same rows, fitted to the width."""

from __future__ import annotations

from summarize.render import captions, cells
from summarize.render.page import Line, Page, pad, plain
from summarize.render.terminal.fitting import GAP, PROSE, Column, fit
from summarize.render.terminal.margin import width_of
from summarize.view import View, build_view
from summarize.view.layout.lanes import is_plain_chain, lay_out_lanes

SCREEN_LINES = 64
_FEWEST_ROWS = 16
_FAINT_COLUMNS = ("input", "share", *PROSE)


def render(view: View, page: Page, *, lanes: bool | None = None) -> list[Line]:
    """Draw the table. If wrapped rows make a default view overrun the screen, open fewer."""
    lines, rows = _table(view, page, lanes), len(view.rows)
    while view.options.depth is None and view.options.fold and len(lines) > SCREEN_LINES:
        rows = min(rows, len(view.rows)) - (len(lines) - SCREEN_LINES + 1) // 2
        if rows < _FEWEST_ROWS:
            break
        view = build_view(view.graph, view.options, rows)
        lines = _table(view, page, lanes)
    return lines


def _table(view: View, page: Page, lanes: bool | None) -> list[Line]:
    has_lanes = not is_plain_chain(view) if lanes is None else lanes
    laid = lay_out_lanes(view, max(3, page.width // 10)) if has_lanes else []
    margin, name_width, columns, dropped = fit(view, page, laid)
    padded = [_padded(column, page) for column in columns]

    def with_figures(left: Line, at: int) -> Line:
        spans = [*left, (" " * (margin.gutter_width + name_width - width_of(left)), "")]
        for column, texts in zip(columns, padded):
            if at == 0:  # the header
                style = "bold"
            else:
                style = "dim" if column.name in _FAINT_COLUMNS or view.rows[at - 1].is_open else ""
            spans.append((texts[column.cells[at]], style))
        return spans

    header = [(" " * margin.gutter_width, ""), (margin.header, "bold")]
    body = [with_figures(header, 0)] if view.rows else []
    for at, row in enumerate(view.rows):
        if row.item.kind != "rest" or any(column.cells[at + 1] for column in columns):
            lines, figures = margin.lines(at, name_width)
            lines[figures] = with_figures(lines[figures], at + 1)
            body += lines
    notes = [f"There is no room for the column {', '.join(dropped)}."] if dropped else []
    marks = []
    if any(lane.has_undrawn_sources for lane in laid):
        marks.append("◆: reads more than there are lanes for")
    if margin.shortener and (example := margin.shortener.example_in(plain(body))):
        marks.append(example)
    heading = captions.heading_lines(view, page)
    closing = captions.closing_lines(view, page, body, notes, marks)
    return (heading + body if body else heading[:-1]) + closing


def _padded(column: Column, page: Page) -> dict[str, str]:
    """Map each distinct cell of a column to its text at the column's width."""
    is_prose, is_number = column.name in PROSE, cells.COLUMNS[column.name].is_number
    if is_number:  # its title may reach into the gap
        return {text: pad(text, GAP + column.width, right=True) for text in set(column.cells)}
    return {
        text: " " * GAP + pad(page.shorten(text, column.width) if is_prose else text, column.width)
        for text in set(column.cells)
    }
