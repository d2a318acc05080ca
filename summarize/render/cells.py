"""The columns of a table, and the text of each row's cell in them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from summarize.records.graph import Stats
from summarize.records.units import (
    bytes_text,
    count_text,
    params_text,
    seconds_text,
    shapes_text,
    share_text,
)
from summarize.render.names import source_names
from summarize.view import View
from summarize.view.tree_item import TreeItem

MOST_SHAPES = 3  # in one cell
_BARS = "▁▂▃▄▅▆▇█"
_MEASURED: dict[str, tuple[str, Callable[[float], str]]] = {
    "time": ("seconds", seconds_text),
    "backward": ("backward_seconds", seconds_text),
    "saved": ("saved_bytes", lambda amount: bytes_text(round(amount))),
}


def macs_text(item: TreeItem) -> str:
    """The item's MACs, with `≥` for a lower bound and `≈` for an estimate."""
    if not item.exact:
        return f"≥{count_text(item.macs)}" if item.macs else "?"
    if not item.macs:
        return ""
    return ("≈" if item.guessed else "") + count_text(item.macs)


def memory_text(item: TreeItem) -> str:
    return bytes_text(item.activation_bytes) if item.activation_bytes else ""


def exact_text(count: int) -> str:
    """All digits of a count, or nothing for zero."""
    return f"{count:,}" if count else ""


def sparkline(counts: Sequence[int]) -> str:
    tallest = max(counts, default=0)
    return "".join(_BARS[(len(_BARS) * n - 1) // tallest] if n else " " for n in counts)


def number_text(value: float | None) -> str:
    text = "" if value is None else f"{value + 0.0:.3g}".replace("nan", "NaN")
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _statistic(text: Callable[[Stats], str]) -> Callable[[TreeItem], str]:
    return lambda item: text(stats) if (stats := item.stats) else ""


def _distribution(stats: Stats) -> str:
    """The counts of NaN and inf if there are any, or else the only value, or else a histogram."""
    counts = {"NaN": stats.nans, "inf": stats.infs}
    if any(counts.values()):
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"= {number_text(stats.min)}" if stats.min == stats.max else sparkline(stats.histogram)


class Column(NamedTuple):
    """A column of a table. One without `text` depends on other rows: see `column_cells`."""

    title: str
    is_number: bool
    text: Callable[[TreeItem], str] | None = None


COLUMNS = {
    "input": Column("Input", False),
    "output": Column("Output", False),
    "from": Column("From", False),
    "share": Column("Share", True),
    "params": Column("Params", True, lambda item: exact_text(item.params)),
    "trainable": Column(
        "Trainable", True, lambda item: f"{item.trainable:,}" if item.params else ""
    ),
    "macs": Column("MACs", True, macs_text),
    "activations": Column("Activations", True, memory_text),
    "time": Column("Time", True),
    "backward": Column("Backward", True),
    "saved": Column("Saved", True),
    "settings": Column("Settings", False, lambda item: item.settings),
    "min": Column("Min", True, _statistic(lambda stats: number_text(stats.min))),
    "max": Column("Max", True, _statistic(lambda stats: number_text(stats.max))),
    "mean": Column("Mean", True, _statistic(lambda s: "NaN" if s.nans else number_text(s.mean))),
    "std": Column("Std", True, _statistic(lambda stats: number_text(stats.std))),
    "zeros": Column(
        "Zeros", True, _statistic(lambda stats: share_text(stats.zeros, 1) if stats.zeros else "")
    ),
    "histogram": Column("Values", False, _statistic(_distribution)),
    "grad": Column("Grad", True, lambda item: number_text(item.grad_norm)),
}


def column_title(view: View, name: str) -> str:
    # The bytes of a backward graph's nodes are what they have saved.
    is_saved = name == "activations" and view.graph.origin == "autograd"
    return COLUMNS["saved" if is_saved else name].title


def column_cells(
    view: View, name: str, *, detailed: bool = True, rounded: bool = False
) -> list[str]:
    """The text of one column for each row.

    If `detailed`, shapes list several tensors and unusual dtypes. If `rounded`, parameters are
    written like `7.50B`.
    """
    items = [row.item for row in view.rows]
    if name == "params" and rounded:
        return [params_text(item.params) if item.params else "" for item in items]
    if text := COLUMNS[name].text:
        return list(map(text, items))
    if name == "share":
        cost = attrgetter("macs" if view.root.macs else "params")
        costs = [cost(row.item) * row.copies for row in view.rows]
        return [share_text(amount, cost(view.root)) if amount else "" for amount in costs]
    if name in _MEASURED:
        return _measured_cells(view, name)
    if name == "from":
        return source_names(view)
    most, usual = (MOST_SHAPES, _usual_dtype(view)) if detailed else (1, None)
    if name == "input":
        return ["" if i.is_boundary else shapes_text(i.inputs, most, usual) for i in items]
    # The row of an input or output shows its dtype as its type.
    return [shapes_text(i.outputs, most, None if i.is_boundary else usual) for i in items]


def _measured_cells(view: View, name: str) -> list[str]:
    """Each row's figure, and the share of the whole that all its copies have."""
    field, text = _MEASURED[name]
    amounts = [getattr(row.item.measured, field) for row in view.rows]
    total = getattr(view.root.measured, field) or 1
    return [
        f"{text(amount)} {amount * row.copies / total:4.0%}" if amount else ""
        for amount, row in zip(amounts, view.rows)
    ]


def measured_columns(view: View) -> list[str]:
    """The names of those columns of time and saved memory that the view has figures for."""
    return [name for name, (field, _) in _MEASURED.items() if getattr(view.root.measured, field)]


def _usual_dtype(view: View) -> str | None:
    dtypes = [row.item.outputs[0].dtype for row in view.rows if row.item.outputs]
    return max(sorted(set(dtypes)), key=dtypes.count, default=None)


def document_columns(view: View) -> Sequence[str]:
    """The names of the columns for a format that has no width to fit."""
    if view.options.columns is not None:
        return view.options.columns
    if view.dataflow.has_values:
        return ("output", "params", "mean", "std", "histogram", "grad", *measured_columns(view))
    if view.graph.origin == "autograd":
        return ("output", "params", "activations")
    if view.graph.measured:
        return ("input", "output", "params", "macs", "activations", *measured_columns(view))
    return ("params", "settings")


def document_table(
    view: View, layers: Sequence[str], escape: Callable[[str], str]
) -> tuple[list[Sequence[str]], list[bool]]:
    """A header and a line of escaped cells for each row, and which columns hold numbers.

    `layers` is the first column, which the caller has escaped.
    """
    names = document_columns(view)
    header = ["Layer", *(column_title(view, name) for name in names)]
    columns = [map(escape, column_cells(view, name)) for name in names]
    return [header, *zip(layers, *columns)], [False, *(COLUMNS[name].is_number for name in names)]
