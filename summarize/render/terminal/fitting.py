"""Chooses the table's columns for a page's width, and what is shortened to make room for them.

First the spacing and the lanes get tighter, then parameter counts are rounded, then the longest
names lose their settings, and then types lose their common prefix. Last, `Margin.lines` drops a
row's type or gives the row a second line.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from summarize.render import cells
from summarize.render.page import Page, cell_width
from summarize.render.terminal.margin import Margin
from summarize.view import View
from summarize.view.layout.lanes import LaneRow

GAP = 2
PROSE = ("settings", "from")  # these may be cut short; names, numbers and shapes never are
_LEAST_PROSE, _LEAST_NAMES, _LEAST_NAMES_BESIDE_INPUT = 20, 18, 30
# A column that is expected at this width or less is kept even if some rows then need two lines.
_ESSENTIAL_UP_TO = 96
_LEFT_TO_RIGHT = "input output params macs share activations saved time backward".split()
_LEFT_TO_RIGHT += "min max mean std zeros histogram grad settings".split()
# The columns, the most important first, without and with recorded values. Each has the page width
# from which it is expected, so that other things are shortened to make room for it.
_FIGURES = {
    "output": 0,
    "params": 0,
    "macs": 0,
    "activations": 0,
    "input": 96,
    "share": 116,
    "settings": 124,
}
_BESIDE_MEASURED = {"output": 0, "macs": 0, "params": 100, "activations": 110, "input": 130}
_VALUES = {"output": 0, "grad": 0, "std": 0, "mean": 0, "histogram": 96}
_VALUES |= dict.fromkeys("params zeros max min macs".split(), 100)


class Compaction(NamedTuple):
    """What is shortened: spacing if `tight`, counts if `rounded`, and types if `short`."""

    tight: bool = False
    rounded: bool = False
    short: bool = False


_COMPACTIONS = [
    Compaction(),
    Compaction(tight=True),
    Compaction(tight=True, rounded=True),
    Compaction(tight=True, rounded=True, short=True),
]


class Column(NamedTuple):
    """A column of the table. Its first cell is its title."""

    name: str
    cells: list[str]
    width: int


class Fit(NamedTuple):
    """A table's layout. `dropped` are the columns that were asked for and have no room."""

    margin: Margin
    name_width: int
    columns: list[Column]
    dropped: list[str]


def fit(view: View, page: Page, lanes: list[LaneRow]) -> Fit:
    @cache
    def margin(tight: bool, short: bool) -> Margin:
        return Margin(view, page, lanes, tight=tight, short=short)

    @cache
    def texts_of(name: str, rounded: bool, detailed: bool) -> list[str]:
        texts = cells.column_cells(view, name, detailed=detailed, rounded=rounded)
        return [cells.column_title(view, name), *map(page.text, texts)]

    @cache
    def column(name: str, compaction: Compaction, detailed: bool = False) -> Column:
        texts = texts_of(name, compaction.rounded and name == "params", detailed)
        width = max(map(cell_width, set(texts[1:])), default=0)
        overhang = 1 if compaction.tight and cells.COLUMNS[name].is_number else 0
        return Column(name, texts, max(width, len(texts[0]) - overhang))

    asked = view.options.columns
    if asked is None:
        expected = _default_columns(view, page)
        wanted = [name for name in expected if any(texts_of(name, False, False)[1:])]
    else:
        wanted = sorted(asked, key=lambda name: name in PROSE)
        expected = dict.fromkeys(wanted, 0)
    for names, compaction, may_wrap in _plans(wanted, expected, page.width):
        left = margin(compaction.tight, compaction.short)
        columns = {name: column(name, compaction) for name in names}
        least = {
            n: min(c.width, _LEAST_PROSE) if n in PROSE else c.width for n, c in columns.items()
        }
        room = page.width - left.gutter_width - sum(least.values()) - GAP * len(names)
        enough = left.needed if compaction.rounded else left.wanted
        if room >= (min(enough, _least_names(names)) if may_wrap else enough):
            break
    name_width = max(min(left.wanted, room), 1)
    spare = room - name_width
    for name in ("output", "input", *PROSE):  # what is left goes to fuller cells
        if name in columns:
            full = column(name, compaction, detailed=True)
            width = min(full.width, least[name] + spare) if name in PROSE else full.width
            kept_for_settings = _LEAST_PROSE if name not in PROSE and "settings" in names else 0
            if width - least[name] <= spare - kept_for_settings:
                columns[name], spare = full._replace(width=width), spare - width + least[name]
        if name == "output":
            more = min(left.useful - name_width, spare)
            name_width, spare = name_width + more, spare - more
    order = _LEFT_TO_RIGHT if asked is None else asked
    dropped = [name for name in asked or () if name not in columns]
    return Fit(left, name_width, [columns[name] for name in order if name in columns], dropped)


def _default_columns(view: View, page: Page) -> dict[str, int]:
    measured = dict.fromkeys(cells.measured_columns(view), 0)
    if view.dataflow.has_values:
        return measured | _VALUES
    if measured:
        return measured | _BESIDE_MEASURED
    # Shares are only for wide pages, even where a small model would leave room for them.
    return {n: width for n, width in _FIGURES.items() if n != "share" or page.width >= width}


def _least_names(names: Sequence[str]) -> int:
    """The least width to leave for the rows' names beside these columns."""
    if len(names) <= 1:
        return 5
    return _LEAST_NAMES_BESIDE_INPUT if "input" in names[1:] else _LEAST_NAMES


def _plans(
    wanted: list[str], expected: dict[str, int], width: int
) -> Iterator[tuple[list[str], Compaction, bool]]:
    """Yield what to try, best first: columns, a compaction, and whether rows may wrap for them."""
    for count in range(len(wanted), -1, -1):
        names = wanted[:count]
        expected_from = expected[names[-1]] if names else 0
        if width < expected_from:
            yield names, _COMPACTIONS[0], False
            continue
        for compaction in _COMPACTIONS:
            is_last = compaction is _COMPACTIONS[-1]
            yield names, compaction, is_last and expected_from <= _ESSENTIAL_UP_TO
