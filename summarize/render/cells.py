"""The words for a row: its entry in each column."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from summarize.records.graph import Stats
from summarize.records.units import bytes_text, count_text, params_text, shapes_text, share_text
from summarize.render.names import source_names
from summarize.view import View
from summarize.view.tree_item import TreeItem

_BARS = "▁▂▃▄▅▆▇█"


def macs_text(item: TreeItem) -> str:
    if item.exact:
        return "≈" * item.guessed + count_text(item.macs) if item.macs else ""
    return f"≥{count_text(item.macs)}" if item.macs else "?"


def sparkline(counts: Sequence[int]) -> str:
    tallest = max(counts, default=0)
    return "".join(_BARS[(len(_BARS) * n - 1) // tallest] if n else " " for n in counts)


def number_text(value: float | None) -> str:
    text = "" if value is None else f"{value + 0.0:.3g}".replace("nan", "NaN")
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _statistic(text: Callable[[Stats], str]) -> Callable[[TreeItem], str]:
    return lambda item: text(stats) if (stats := item.stats) else ""


def _distribution(stats: Stats) -> str:
    odd = [
        f"{count:,} {name}" for count, name in ((stats.nans, "NaN"), (stats.infs, "inf")) if count
    ]
    if not odd and stats.min == stats.max:
        return f"= {number_text(stats.min)}"
    return ", ".join(odd) or sparkline(stats.histogram)


class Column(NamedTuple):
    title: str
    is_number: bool
    text: Callable[[TreeItem], str] | None = None


COLUMNS = {
    "input": Column("Input", False),
    "output": Column("Output", False),
    "from": Column("From", False),
    "share": Column("Share", True),
    "params": Column("Params", True, lambda item: f"{item.params:,}" if item.params else ""),
    "trainable": Column(
        "Trainable", True, lambda item: f"{item.trainable:,}" if item.params else ""
    ),
    "macs": Column("MACs", True, macs_text),
    "memory": Column(
        "Memory", True, lambda item: bytes_text(n) if (n := item.activation_bytes) else ""
    ),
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


def column_cells(
    view: View, name: str, *, detailed: bool = True, rounded: bool = False
) -> list[str]:
    """A cell for each row. With `roomy`, shapes list several tensors and unusual dtypes."""
    if name == "params" and rounded:
        return [params_text(row.item.params) * bool(row.item.params) for row in view.rows]
    if name == "share":
        cost = attrgetter("macs" if view.root.macs else "params")
        parts = [cost(row.item) * row.copies for row in view.rows]
        return [share_text(part, cost(view.root)) * bool(part) for part in parts]
    text = COLUMNS[name].text
    if text is not None:
        return [text(row.item) for row in view.rows]
    if name == "from":
        return source_names(view)
    usual = _usual_dtype(view) if detailed else None
    cells = []
    for row in view.rows:
        item = row.item
        is_boundary = item.is_boundary
        tensors = item.outputs if name == "output" else () if is_boundary else item.inputs
        cells.append(shapes_text(tensors, 3 if detailed else 1, None if is_boundary else usual))
    return cells


def _usual_dtype(view: View) -> str | None:
    dtypes = [row.item.outputs[0].dtype for row in view.rows if row.item.outputs]
    return max(sorted(set(dtypes)), key=dtypes.count, default=None)


def has_values(view: View) -> bool:
    return view.dataflow.has_values


def document_columns(view: View) -> Sequence[str]:
    """The columns for a format that has no width to fit."""
    if view.options.columns is not None:
        return view.options.columns
    if has_values(view):
        return ("output", "params", "mean", "std", "histogram", "grad")
    if view.graph.origin == "autograd":
        return ("output", "params", "memory")
    return (
        ("input", "output", "params", "macs", "memory")
        if view.graph.measured
        else ("params", "settings")
    )
