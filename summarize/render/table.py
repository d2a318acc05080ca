"""The default format: tree, dataflow and figures in the same rows, fitted to the width."""

from __future__ import annotations

from dataclasses import dataclass

from summarize.render import captions, cells
from summarize.render.gutter import draw_lanes
from summarize.render.palette import COLOURS, family
from summarize.render.text import Line, Page, cell_width, pad
from summarize.view import Row, View
from summarize.view.lanes import is_plain_chain, lay_out_lanes

_GAP = 2
_PROSE_COLUMNS = ("settings", "from")  # these may be cut short; numbers and shapes never are
_LEAST_PROSE = 20
_LEAST_NAMES = 16
# Left to right, and the order in which they get room. The first few outrank whole names.
_FIGURES = "input output params macs memory settings", "output params macs memory input settings", 3
_VALUES = (
    "output params macs min max mean std zeros histogram grad",
    "output histogram grad std mean params zeros max min macs",
    3,
)
_UNDRAWN = (
    "◆ marks a step that has more sources than there is room for. The `from` column names all."
)


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[str]
    width: int


def render(view: View, page: Page, *, lanes: bool | None = None) -> list[Line]:
    gutter, has_undrawn = _gutter(view, page, lanes)
    gutter_width = max(map(len, gutter), default=0)
    # Beside lanes, a second set of branching lines would be mistaken for them.
    guides = [" " * (2 * len(row.last) - 1) if gutter else cells.guide(row) for row in view.rows]
    names = [_name(row, guide, page) for row, guide in zip(view.rows, guides)]
    widths = [sum([cell_width(text) for text, _ in name]) for name in names]
    columns, name_width, dropped = _fit(view, page, page.width - gutter_width, widths)

    def line(lanes: str, name: Line, used: int, at: int) -> Line:
        spans = [(lanes.ljust(gutter_width), "cyan"), *name, (" " * (name_width - used), "")]
        for column in columns:
            text = column.cells[at]
            if column.name in _PROSE_COLUMNS:
                text = page.shorten(text, column.width)
            faint = column.name in ("input", *_PROSE_COLUMNS) or (at and view.rows[at - 1].is_open)
            text = pad(text, column.width, cells.COLUMNS[column.name].is_number)
            spans.append((" " * _GAP + text, "bold" if not at else "dim" if faint else ""))
        return spans

    lines = captions.heading_lines(view, page)
    if view.rows:
        header = " Layer" if gutter else "Layer"
        lines.append(line("", [(header, "bold")], len(header), 0))
    for at, (name, used) in enumerate(zip(names, widths)):
        if used > name_width:
            name = _shortened(name, name_width, page)
            used = sum(cell_width(text) for text, _ in name)
        lines.append(line(gutter[at] if gutter else "", name, used, at + 1))
    notes = [_UNDRAWN] * has_undrawn
    if dropped:
        notes.append(f"There is no room for the column {', '.join(dropped)}.")
    return lines[: None if view.rows else -1] + captions.closing_lines(view, page, *notes)


def _gutter(view: View, page: Page, lanes: bool | None) -> tuple[list[str], bool]:
    if lanes is False or (lanes is None and is_plain_chain(view)):
        return [], False
    laid = lay_out_lanes(view, max(3, page.width // 10))
    gutter = [
        draw_lanes(lane, boundary=row.item.kind in ("input", "output"), ascii=page.ascii)
        for lane, row in zip(laid, view.rows)
    ]
    return gutter, any(lane.has_undrawn_sources for lane in laid)


def _name(row: Row, guide: str, page: Page) -> Line:
    """The guide, the label, the type, the count of copies and the marks."""
    item = row.item
    colour = COLOURS[family(item)].terminal
    inactive = item.kind == "rest" or "never ran" in item.marks
    label_style = "dim" if inactive else "bold" if row.is_open else ""
    marks = cells.marks_text(row)
    return [
        (page.text(guide), "dim"),
        (page.text(item.label), colour if item.kind == "op" else label_style),
        (page.text(f" {item.type}") if item.type else "", "dim" if item.kind == "op" else colour),
        (page.text(f" ×{item.repeat}") if item.repeat > 1 else "", "bold"),
        (page.text(f" {marks}") if marks else "", "bold red" if item.alarm else "dim"),
    ]


def _shortened(name: Line, room: int, page: Page) -> Line:
    """Cut the type first, then the marks, the label and the guide. The count of copies stays."""
    name = list(name)
    for part, least in ((2, 9), (4, 14), (1, 12), (2, 0), (0, 4), (4, 0), (1, 1)):
        excess = sum(cell_width(text) for text, _ in name) - room
        text, style = name[part]
        if excess > 0:
            name[part] = page.shorten(text, max(least, cell_width(text) - excess)), style
    return name


def _fit(
    view: View, page: Page, room: int, name_widths: list[int]
) -> tuple[list[_Column], int, list[str]]:
    """The columns that fit, the width left for names, and the requested columns that do not fit."""
    asked = view.options.columns
    if asked is None:
        shown, by_need, essential = _VALUES if cells.has_values(view) else _FIGURES
        order, wanted = shown.split(), by_need.split()
    else:
        order, wanted, essential = list(asked), list(asked), len(asked)
    longest = max([*name_widths, len(" Layer")])
    # A few long names may be cut to keep a column. Most of them may not.
    usual = max(sorted(name_widths)[len(name_widths) * 9 // 10] if name_widths else 0, longest - 8)
    chosen: dict[str, _Column] = {}
    dropped = []
    for need, name in enumerate(wanted):
        column = _column(view, page, name, roomy=False)
        if asked is None and not any(column.cells[1:]):
            continue
        for_names = (
            min(longest, _LEAST_NAMES if asked or not need else 28) if need < essential else usual
        )
        if name == "input" and asked is None:
            for_names = longest
        if name in _PROSE_COLUMNS:
            spare = room - _GAP - (longest if asked is None else min(longest, room // 2))
            column = _Column(name, column.cells, min(column.width, max(spare, _LEAST_PROSE)))
        if column.width + _GAP + for_names <= room:
            chosen[name] = column
            room -= column.width + _GAP
        elif asked is not None:
            dropped.append(name)
    for name in ("output", "input"):
        if name in chosen:
            full = _column(view, page, name, roomy=True)
            if full.width - chosen[name].width <= room - longest:
                room -= full.width - chosen[name].width
                chosen[name] = full
    return [chosen[name] for name in order if name in chosen], min(longest, max(room, 5)), dropped


def _column(view: View, page: Page, name: str, *, roomy: bool) -> _Column:
    texts = [
        cells.COLUMNS[name].title,
        *map(page.text, cells.column_cells(view, name, roomy=roomy)),
    ]
    return _Column(name, texts, max(map(cell_width, texts)))
