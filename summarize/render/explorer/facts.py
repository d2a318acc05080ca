"""The lines of the details panel, by their labels."""

from __future__ import annotations

from summarize.records.units import seconds_text, shape_text, shapes_text, share_text
from summarize.render import cells
from summarize.render.explorer.op_settings import named_settings
from summarize.view import View
from summarize.view.rows import Row
from summarize.view.tree_item import TreeItem


def facts_of(view: View, row: Row) -> dict[str, str]:
    item = row.item
    weights = [f"{w.name.rpartition('.')[2]} {shape_text(w.shape)}" for w in item.weights[:8]]
    has_exact_macs = item.exact and not item.guessed
    return {
        "Settings": _settings(item),
        "Input": "" if item.is_boundary else shapes_text(item.inputs, 6, ""),
        "Output": shapes_text(item.outputs, 6, ""),
        **_statistics(item),
        "Gradient norm": _as_in_the_tree("grad", item),
        "Copies": f"{row.copies}; the figures are of one" if row.copies > 1 else "",
        "Parameters": cells.exact_text(item.params),
        "Trainable": f"{item.trainable:,}" if item.trainable != item.params else "",
        "Holds": ", ".join(weights),
        "MACs": cells.exact_text(item.macs) if has_exact_macs else cells.macs_text(item),
        cells.column_title(view, "activations"): cells.memory_text(item),
        "Time": seconds_text(seconds) if (seconds := item.measured.seconds) else "",
        "Backward": seconds_text(seconds) if (seconds := item.measured.backward_seconds) else "",
    }


def _settings(item: TreeItem) -> str:
    op = item.node
    if op and op.kind == "op" and item.settings == op.settings:  # a fold's copies may differ
        return named_settings(op)
    return item.settings


def _as_in_the_tree(column: str, item: TreeItem) -> str:
    text = cells.COLUMNS[column].text
    return text(item) if text else ""


def _statistics(item: TreeItem) -> dict[str, str]:
    stats = item.stats
    if stats is None:
        return {}
    number = cells.number_text
    finite = ", of the finite values" if stats.nans or stats.infs else ""
    mean, std = _as_in_the_tree("mean", item), _as_in_the_tree("std", item)
    return {
        "NaN": cells.exact_text(stats.nans),
        "Infinite": cells.exact_text(stats.infs),
        "Range": "" if stats.min is None else f"{number(stats.min)} to {number(stats.max)}{finite}",
        "Mean": mean if stats.nans else mean and mean + finite,
        "Std": std and std + finite,
        "Zeros": share_text(stats.zeros, 1),
    }
