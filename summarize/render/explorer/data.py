"""The data for the explorer's script: the view fully open, laid out, and with all its texts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from summarize.records.graph import Graph
from summarize.records.source_line import SourceLine
from summarize.records.units import bytes_text, count_text, params_text, seconds_text, shapes_text
from summarize.render import captions, cells
from summarize.render.alarms import alarm_text, findings_in
from summarize.render.explorer.facts import facts_of
from summarize.render.explorer.holders import held_tensors
from summarize.render.explorer.ports import port_shapes
from summarize.render.names import row_names
from summarize.render.page import Page
from summarize.render.palette import COLOURS, family
from summarize.render.pictures import volumes
from summarize.view import View
from summarize.view.folding import shared_start
from summarize.view.layout.ranks import lay_out_layers
from summarize.view.layout.stages import stages_of
from summarize.view.rows import Row
from summarize.view.tree_item import TreeItem

# What boxes can be coloured by. The script knows each by its index, here and in `_COLUMNS`.
_MEASURES: tuple[tuple[str, str, Callable[[int], str]], ...] = (
    ("parameters", "params", params_text),
    ("MACs", "MACs", count_text),
    ("activations", "of activations", bytes_text),
    ("time", "", lambda microseconds: seconds_text(microseconds / 1e6)),
)
_NAMED = ("module", "idle")  # the kinds of item that a path names
_COLUMNS = (
    "params",
    "macs",
    "activations",
    "time",
    "output",
    "mean",
    "std",
    "grad",
    "backward",
    "saved",
)
_LEFT_TO_RIGHT = "output params macs activations saved time backward mean std grad".split()
# The columns of the explorer's tree, the most important first: without and with recorded values.
_FIGURES_BY_NEED = ("params", "output", "macs", "activations")
_VALUES_BY_NEED = ("grad", "std", "mean", "output", "params")


def page_data(view: View, page: Page, *, source: bool) -> dict[str, object]:
    graph = view.graph
    whole = view.fully_open()
    ranks = lay_out_layers(whole, whole.edges).ranks
    names = row_names(whole)
    rows = [_row(view, row, name, page) for row, name in zip(whole.rows, names)]
    texts = {
        name: cells.column_cells(whole, name, detailed=False, rounded=True) for name in _COLUMNS
    }
    usual = _VALUES_BY_NEED if view.dataflow.has_values else _FIGURES_BY_NEED
    by_need = [*cells.measured_columns(view), *usual]
    for record, *row_texts in zip(rows, *texts.values()):
        record["cells"] = list(map(page.text, row_texts))
    for record, row in zip(rows, whole.rows):
        if line := _line_of(row.item, graph):
            record.setdefault("facts", {})["Source"] = page.text(
                str(line.with_text()) if source else line.place
            )
    for target, sources in whole.back_sources_of.items():
        rows[target]["facts"]["From the turn before"] = page.text(
            ", ".join(names[s] for s in sources)
        )
    return {
        "title": page.text(graph.modules[0].type),
        "subtitle": page.text(" · ".join(captions.title_details(view))),
        "totals": captions.totals(view),
        "totalsAreOf": captions.WHOLE_MODEL if view.options.focus else "",
        "alarms": [
            [page.text(alarm_text(each)), page.text((*each.nodes, *each.weights, each.module)[0])]
            for each in findings_in(graph, source=source)
        ],
        "columns": [_column(view, name) for name in _COLUMNS],
        "byNeed": [_COLUMNS.index(name) for name in by_need if any(texts[name])],
        "measures": [_measure(at, whole) for at in range(len(_MEASURES))],
        "notes": [page.text(note) for note in graph.note_texts],
        "colours": {name: colour.line for name, colour in COLOURS.items()},
        "rows": rows,
        "held": _held(whole, page),
        "edges": [[*edge, port_shapes(whole, edge)] for edge in whole.edges],
        # A passing wire is written as the complement of its source row, and the top level as -1.
        "ranks": {
            -1 if frame is None else frame: [
                [~row if passing else row for row, passing in rank] for rank in level
            ]
            for frame, level in ranks.items()
        },
        "volumes": _volumes(view, page),
    }


def _column(view: View, name: str) -> dict[str, object]:
    return {
        "title": cells.column_title(view, name),
        "isNumber": cells.COLUMNS[name].is_number,
        "place": _LEFT_TO_RIGHT.index(name),
    }


def _amounts(item: TreeItem) -> tuple[int, int, int, int]:
    return item.params, item.macs, item.activation_bytes, round(item.measured.seconds * 1e6)


def _measure(at: int, view: View) -> dict[str, object]:
    """One colour scale for all rows. It ends at the largest row that is not nearly the model."""
    name, unit, text = _MEASURES[at]
    if name == "activations" and view.graph.origin == "autograd":
        name = unit = "saved"
    total = _amounts(view.root)[at]
    amounts = [_amounts(row.item)[at] * row.copies for row in view.rows]
    most = max((amount for amount in amounts if 0.1 * total < amount < 0.9 * total), default=total)
    # The tint goes by the square root, so half of it is at a quarter.
    at_least = "≥" if most < max(amounts, default=0) else ""
    ticks = ["0", text(most // 4), f"{at_least}{text(most)} {unit}"]
    return {"name": name, "unit": unit, "most": most, "ticks": ticks}


def _volumes(view: View, page: Page) -> dict[str, object] | None:
    """The picture, and for each of its cuboids the amounts of all the copies that it stands for."""
    stages, skips = stages_of(view)
    if not stages:
        return None
    amounts = [[amount * s.item.repeat for amount in _amounts(s.item)] for s in stages]
    return {"picture": volumes.draw(stages, skips, page), "amounts": amounts}


def _held(view: View, page: Page) -> list[tuple[object, ...]]:
    """The names of parameters and buffers, each with its row. A fold's like names go together."""
    alike = defaultdict(list)
    for row, kind, name in held_tensors(view):
        alike[row, kind, name.rpartition(".")[2]].append(name)
    return [(row, kind, _factored(names, page)) for (row, kind, _), names in alike.items()]


def _factored(names: list[str], page: Page) -> tuple[str, list[str], str]:
    """Compress similar names into their common start, their middles, and their common end."""
    names = list(map(page.text, names))
    start = shared_start(names)
    end = shared_start([name[len(start) :][::-1] for name in names])[::-1]
    return start, [name[len(start) : len(name) - len(end)] for name in names], end


def _row(view: View, row: Row, name: str, page: Page) -> dict[str, Any]:
    """The script's record of one row. Empty fields are left out, to keep the page small."""
    item, stats = row.item, row.item.stats
    pictures = {
        "Feature maps": stats.thumbnail if stats else None,
        "Kernels": next((weight.thumbnail for weight in item.weights if weight.thumbnail), None),
    }
    copies = [item, *sorted(item.other_copies, key=lambda copy: copy.start)]
    own_names = [c.node.name if c.node else c.path for c in copies if c.node or c.kind in _NAMED]
    all_stats = [output.stats for output in item.outputs if output.stats]
    search_words = {
        "nan": any(s.nans for s in all_stats),
        "inf": any(s.infs for s in all_stats),
        str(item.alarm): item.alarm,
    }
    record = {
        "copies": _factored(own_names, page) if own_names not in ([], [name]) else None,
        "words": [word for word, applies in search_words.items() if applies],
        "times": row.copies if row.copies > 1 else 0,
        "label": page.text(item.label),
        "name": page.text(name),
        "type": page.text(item.type),
        "kind": item.kind,
        "family": family(item),
        "isMerged": not (item.node or item.kind in _NAMED or item.kind == "parameter"),
        "repeat": item.repeat if item.repeat > 1 else 0,
        "open": item in view.opened,
        "alarm": str(item.alarm or ""),
        "holdsAlarm": item.holds_alarm,
        "marks": page.text(", ".join(map(str, row.tags))),
        "shape": shapes_text(item.outputs),
        "amounts": _amounts(item),
        "facts": {label: page.text(text) for label, text in facts_of(view, row).items() if text},
        "histogram": stats.histogram if stats and stats.min != stats.max else (),
        "pictures": {label: asdict(picture) for label, picture in pictures.items() if picture},
    }
    return {"parent": -1 if row.parent is None else row.parent} | {
        key: value for key, value in record.items() if value
    }


def _line_of(item: TreeItem, graph: Graph) -> SourceLine | None:
    """The line that took a step, or that called a module."""
    if item.node:
        return item.node.line
    calls = (call for call in graph.calls if (call.module, call.start) == (item.path, item.start))
    return next((call.line for call in calls), None)
