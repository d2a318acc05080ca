"""Which columns the table has at a width, and what gives way to make room for them.

In order: spacing and the width of lanes, exact digits, and the prefix of types. Then, row by row,
`Margin.lines` leaves out a type or takes a second line.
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
_ESSENTIAL_UP_TO = 96  # for a column that is due at this width, rows give way one by one
_LEFT_TO_RIGHT = (
    "input output params macs share memory min max mean std zeros histogram grad settings".split()
)
# The columns by need, each with the width from which other things give way to it.
_FIGURES = {
    "output": 0,
    "params": 0,
    "macs": 0,
    "memory": 0,
    "input": 96,
    "share": 116,
    "settings": 124,
}
_VALUES = {"output": 0, "grad": 0, "std": 0, "mean": 0, "histogram": 96}
_VALUES |= dict.fromkeys("params zeros max min macs".split(), 100)


class Compaction(NamedTuple):
    """What has given way."""

    tight: bool = False
    rounded: bool = False
    short: bool = False


_COMPACTIONS = [Compaction(*[True] * count) for count in range(4)]


class Column(NamedTuple):
    """A column's title and cells."""

    name: str
    cells: list[str]
    width: int


class Fit(NamedTuple):
    """A table's plan. `dropped` are the columns that were asked for and have no room."""

    margin: Margin
    name_width: int
    columns: list[Column]
    dropped: list[str]


def fit(view: View, page: Page, lanes: list[LaneRow]) -> Fit:
    @cache
    def margin(tight: bool, short: bool) -> Margin:
        return Margin(view, page, lanes, tight=tight, short=short)

    @cache
    def column(name: str, rounded: bool, detailed: bool = False) -> Column:
        texts = cells.column_cells(view, name, detailed=detailed, rounded=rounded)
        texts = [cells.COLUMNS[name].title, *map(page.text, texts)]
        return Column(name, texts, max(map(cell_width, set(texts))))

    asked = view.options.columns
    needs = (
        dict.fromkeys(sorted(asked, key=PROSE.__contains__), 0)
        if asked is not None
        else _needs(view, page)
    )
    wanted = [name for name in needs if asked is not None or any(column(name, False).cells[1:])]
    for names, compaction, is_last in _plans(wanted, needs, page.width):
        left = margin(compaction.tight, compaction.short)
        columns = {name: column(name, compaction.rounded and name == "params") for name in names}
        least = {
            n: min(c.width, _LEAST_PROSE) if n in PROSE else c.width for n, c in columns.items()
        }
        room = page.width - left.gutter_width - sum(least.values()) - GAP * len(names)
        if room >= (min(left.needed, _least_names(names)) if is_last else left.needed):
            break
    name_width = max(min(left.needed, room), 1)
    spare = room - name_width
    for name in ("output", "input", *PROSE):  # what is left goes to fuller cells
        if name in columns:
            full = column(name, False, True)
            width = min(full.width, least[name] + spare) if name in PROSE else full.width
            if width - least[name] <= spare - _LEAST_PROSE * (
                name not in PROSE and "settings" in names
            ):
                columns[name], spare = full._replace(width=width), spare - width + least[name]
        if name == "output":
            more = min(left.useful - name_width, spare)
            name_width, spare = name_width + more, spare - more
    order = _LEFT_TO_RIGHT if asked is None else asked
    dropped = [name for name in asked or () if name not in columns]
    return Fit(left, name_width, [columns[name] for name in order if name in columns], dropped)


def _needs(view: View, page: Page) -> dict[str, int]:
    if cells.has_values(view):
        return _VALUES
    # Shares are only for wide pages, even where a small model would leave room for them.
    return {n: width for n, width in _FIGURES.items() if n != "share" or page.width >= width}


def _least_names(names: Sequence[str]) -> int:
    return _LEAST_NAMES_BESIDE_INPUT if "input" in names[1:] else _LEAST_NAMES if names[1:] else 5


def _plans(
    wanted: list[str], needs: dict[str, int], width: int
) -> Iterator[tuple[list[str], Compaction, bool]]:
    """Columns and squeezes, best first, and whether rows may give way one by one for them."""
    for count in range(len(wanted), -1, -1):
        names = wanted[:count]
        is_due = not names or width >= needs[names[-1]]
        for compaction in _COMPACTIONS if is_due else _COMPACTIONS[:1]:
            is_essential = not names or needs[names[-1]] <= _ESSENTIAL_UP_TO
            yield names, compaction, is_due and is_essential and compaction is _COMPACTIONS[-1]
