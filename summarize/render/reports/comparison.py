"""Several models, or one at several sizes, side by side: one row each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from itertools import pairwise
from math import isfinite
from typing import TYPE_CHECKING

from summarize.process.libraries import library
from summarize.records.graph import Duration, Timing
from summarize.records.units import (
    attributed,
    bytes_text,
    count_text,
    duration_text,
    listing,
    params_text,
)
from summarize.render.documents import latex, markdown, spreadsheet
from summarize.render.page import Drawing, Line, Page, cell_width, plain
from summarize.render.reports.report import Report, grid_lines

if TYPE_CHECKING:
    import pandas

Value = str | int | float | Decimal | None  # in a column of the user's own
_TITLES = "Input Params Trainable Active MACs FLOPs Time Backward Weights Activations Peak".split()
COLUMNS = {title.lower(): title for title in _TITLES}  # by their names in `columns`
_DISPENSABLE = ("Activations", "Weights", "Trainable", "Peak")  # in this order, if room is short
_MEANINGS = {
    "≥": "≥ marks a lower bound: an operator has no formula.",
    "≈": "≈ marks an estimate: the path depends on values that are not known.",
}


@dataclass(frozen=True)
class Entry:
    """The totals of one summary."""

    model: str
    input: str
    params: int
    trainable_params: int | None
    active_params: int | None
    param_bytes: int
    macs: int | None
    activation_bytes: int | None
    peak_bytes: int | None
    macs_exact: bool
    estimated: bool
    notes: tuple[str, ...]
    mode: str | None = None
    timing: Timing | None = None
    is_lower_bound: bool = False

    @property
    def flops(self) -> int | None:
        return None if self.macs is None else 2 * self.macs

    def durations(self) -> dict[str, Duration | None]:
        timing = self.timing
        forward, backward = (timing.forward, timing.backward) if timing else (None, None)
        return {"seconds": forward, "backward_seconds": backward}

    def cells(self) -> dict[str, str]:
        """The text of each of our own columns, by its title."""

        def text(write: Callable[[int], str], value: int | None, sign: str = "") -> str:
            return "?" if value is None else sign + write(value)

        about = "≈" if self.estimated else ""
        bound = "≥" if self.is_lower_bound or not (self.macs_exact or about) else about
        forward, backward = (duration_text(d) if d else "?" for d in self.durations().values())
        return {
            "Model": self.model,
            "Input": self.input.replace("x", "×") or "?",
            "Params": params_text(self.params),
            "Trainable": text(params_text, self.trainable_params),
            "Active": text(params_text, self.active_params),
            "MACs": text(count_text, self.macs, bound),
            "FLOPs": text(count_text, self.flops, bound),
            "Time": forward,
            "Backward": backward,
            "Weights": bytes_text(self.param_bytes),
            "Activations": text(bytes_text, self.activation_bytes, about),
            "Peak": text(bytes_text, self.peak_bytes, about),
        }

    def record(self, *, is_timed: bool) -> dict[str, object]:
        """The raw figures, for the CSV and the data frame."""
        record = asdict(self) | {"notes": " ".join(self.notes), "flops": self.flops}
        del record["timing"], record["is_lower_bound"]
        for name, duration in self.durations().items() if is_timed else ():
            record[name] = duration and duration.seconds
            record[f"{name}_spread"] = duration and duration.spread
        return record


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """What `compare` returns. Its formats are "table", "markdown", "latex" and "csv"."""

    _entries: tuple[Entry, ...]
    _chosen: tuple[str, ...] | None = None  # the titles of the columns that were asked for
    _extra: tuple[tuple[str, tuple[Value, ...]], ...] = ()

    def to_pandas(self) -> pandas.DataFrame:
        """One row a model, with the columns of the CSV."""
        return library("pandas").DataFrame(self._records())

    def _formats(self) -> dict[str, Callable[[Page], Drawing]]:
        return super()._formats() | {"latex": self._latex, "csv": self._csv}

    def _lines(self, page: Page) -> list[Line]:
        columns = self._fitted(
            lambda rows: cell_width(plain(grid_lines(rows, page)[:1])) <= page.width
        )
        lines = grid_lines(_rows(columns), page, left=_left(columns))
        return lines + page.notes(self._notes(columns))

    def _markdown(self, page: Page) -> str:
        columns = self._columns()
        notes = (markdown.escape(note, page) for note in self._notes(columns))
        return "\n\n".join([markdown.table(_rows(columns), page, left=_left(columns)), *notes])

    def _latex(self, page: Page) -> str:
        columns = self._fitted(latex.fits_the_text)
        return latex.plain_table(
            _rows(columns), _left(columns), _meanings(columns), self._remarks(columns)
        )

    def _csv(self, page: Page) -> str:
        return spreadsheet.csv_text(self._records(), page)

    def _records(self) -> list[dict[str, object]]:
        is_timed = any(entry.timing for entry in self._entries)
        return [
            entry.record(is_timed=is_timed) | {title: values[at] for title, values in self._extra}
            for at, entry in enumerate(self._entries)
        ]

    def _columns(self) -> dict[str, list[str]]:
        """The cells of the columns to show, by title."""
        rows = [entry.cells() for entry in self._entries]
        ours = {title: [row[title] for row in rows] for title in rows[0]}
        theirs = {title: _texts(values) for title, values in self._extra}
        titles = self._chosen
        if titles is None:
            idle = {"FLOPs", *(title for title, cells in ours.items() if set(cells) == {"?"})}
            if all(e.trainable_params in (None, e.params) for e in self._entries):
                idle.add("Trainable")
            if all(e.active_params in (None, e.params) for e in self._entries):
                idle.add("Active")
            titles = tuple(title for title in ours if title not in idle)
        return {title: (ours | theirs)[title] for title in ("Model", *titles, *theirs)}

    def _fitted(self, fits: Callable[[list[list[str]]], bool]) -> dict[str, list[str]]:
        """The columns, without as many as need be of those that the user did not ask for."""
        columns = self._columns()
        for title in _DISPENSABLE if self._chosen is None else ():
            if not fits(_rows(columns)):
                columns.pop(title, None)
        return columns

    def _labels(self) -> list[str]:
        """A name for each row: the model's, with the input's size if the model has several rows."""
        counts = Counter(entry.model for entry in self._entries)
        return [
            f"{entry.model} at {entry.cells()['Input']}" if counts[entry.model] > 1 else entry.model
            for entry in self._entries
        ]

    def _notes(self, columns: dict[str, list[str]]) -> list[str]:
        return [*_meanings(columns), *self._remarks(columns)]

    def _remarks(self, columns: dict[str, list[str]]) -> list[str]:
        """The notes for whoever makes the table, which its readers do not need."""
        own = attributed(list(zip(self._labels(), (entry.notes for entry in self._entries))))
        return [*self._modes(), *(self._as_fast() if "Time" in columns else ()), *own]

    def _modes(self) -> Iterator[str]:
        by_mode = defaultdict(list)
        for label, entry in zip(self._labels(), self._entries):
            if entry.mode:
                by_mode[entry.mode].append(label)
        if len(by_mode) > 1:
            sides = (
                f"{listing(names, quote='')} in {mode} mode" for mode, names in by_mode.items()
            )
            yield f"The modes differ, which can change the figures: {'; '.join(sides)}."

    def _as_fast(self) -> Iterator[str]:
        """A note on each two rows, next to each other by time, that differ within their spreads."""
        timed = zip(self._labels(), (entry.timing for entry in self._entries))
        ranked = sorted(((t.forward, name) for name, t in timed if t), key=lambda x: x[0].seconds)
        for (faster, first), (slower, second) in pairwise(ranked):
            if slower.seconds - faster.seconds <= (faster.spread or 0) + (slower.spread or 0):
                yield f"{first} and {second} are as fast as each other, within the spread."


def _meanings(columns: dict[str, list[str]]) -> list[str]:
    """What each sign among our own figures means."""
    figures = "".join(cell for title in COLUMNS.values() for cell in columns.get(title, ()))
    return [meaning for sign, meaning in _MEANINGS.items() if sign in figures]


def _texts(values: Sequence[Value]) -> list[str]:
    """The cells of a user's column. Its floats all get the decimals that four digits need."""
    rounded = [Decimal(f"{x:.4g}") for x in values if isinstance(x, float) and isfinite(x)]
    decimals = max([0, *(-int(number.as_tuple().exponent) for number in rounded)])
    return [
        f"{x:.{decimals}f}" if isinstance(x, (int, float)) else "" if x is None else str(x)
        for x in values
    ]


def _rows(columns: dict[str, list[str]]) -> list[list[str]]:
    return [list(columns), *map(list, zip(*columns.values()))]


def _left(columns: dict[str, list[str]]) -> int:
    """How many columns are flush left: the model's name, and its input if that comes next."""
    return 2 if list(columns)[1:2] == ["Input"] else 1
