"""What the explorer's script is given: the view fully open, laid out, and already in words."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from summarize.records.graph import Stats
from summarize.records.units import bytes_text, params_text, shape_text, shapes_text, share_text
from summarize.render import captions, cells
from summarize.render.alarms import alarms
from summarize.render.names import row_names
from summarize.render.page import Page
from summarize.render.palette import COLOURS, family
from summarize.render.pictures import volumes
from summarize.view import View
from summarize.view.edges import adjacency
from summarize.view.layout.ranks import lay_out_layers
from summarize.view.rows import Row


def page_data(view: View, page: Page) -> dict[str, Any]:
    graph = view.graph
    whole = view.fully_open()
    ranks = lay_out_layers(whole, whole.edges).ranks
    has_shapes = any(row.is_vertex and row.item.outputs for row in view.rows)
    names = row_names(whole)
    again = adjacency((target, source) for source, target in whole.back_edges)
    rows = [_row(row, name, row.item in view.opened, page) for row, name in zip(whole.rows, names)]
    for target, sources in again.items():
        rows[target]["facts"]["From the turn before"] = page.text(
            ", ".join(names[s] for s in sources)
        )
    return {
        "title": page.text(graph.modules[0].type),
        "subtitle": page.text(" · ".join(captions.title_details(view))),
        "totals": captions.totals(view),
        "alarms": [page.text(alarm) for alarm in alarms(graph)],
        "notes": [page.text(note) for note in graph.notes],
        "colours": {name: colour.line for name, colour in COLOURS.items()},
        "rows": rows,
        "edges": [
            [source, target, shapes_text(view.flow.nodes[step].outputs)]
            for (source, target), step in whole.edges.items()
        ],
        # A passing net is written as the complement of its row, and the top level as -1.
        "ranks": {
            -1 if frame is None else frame: [
                [~row if passing else row for row, passing in rank] for rank in level
            ]
            for frame, level in ranks.items()
        },
        "volumes": volumes.render(view, page) if has_shapes else "",
    }


def _row(row: Row, name: str, starts_open: bool, page: Page) -> dict[str, Any]:
    item = row.item
    facts = {
        "Settings": item.settings,
        "Input": "" if item.kind in ("input", "output") else shapes_text(item.inputs, 6, ""),
        "Output": shapes_text(item.outputs, 6, ""),
        "Parameters": f"{item.params:,}" * bool(item.params),
        "Trainable": f"{item.trainable:,}" * (item.trainable != item.params),
        "Weights": ", ".join(
            f"{w.name.rpartition('.')[2]} {shape_text(w.shape)}" for w in item.weights[:8]
        ),
        "MACs": f"{item.macs:,}"
        if item.macs and item.exact and not item.guessed
        else cells.macs_text(item),
        "Memory": bytes_text(item.activation_bytes) * bool(item.activation_bytes),
        "Copies": f"{item.repeat}; the figures are of one" * (item.repeat > 1),
        **_statistics(item.stats),
        "Gradient norm": cells.number_text(item.grad_norm),
        "Source": item.node.location if item.node else "",
    }
    pictures = {
        "Feature maps": item.stats.thumbnail if item.stats else None,
        "Kernels": next((weight.thumbnail for weight in item.weights if weight.thumbnail), None),
    }
    record = {
        "label": page.text(item.label),
        "name": page.text(name),
        "type": page.text(item.type),
        "kind": item.kind,
        "family": family(item),
        "repeat": item.repeat if item.repeat > 1 else 0,
        "open": starts_open,
        "alarm": str(item.alarm or ""),
        "holdsAlarm": item.holds_alarm,
        "marks": page.text(", ".join(map(str, row.marks))),
        "shape": shapes_text(item.outputs),
        "amounts": [item.params, item.macs, item.activation_bytes],
        "figures": [
            params_text(item.params) * bool(item.params),
            cells.macs_text(item),
            facts["Memory"],
        ],
        "facts": {label: page.text(text) for label, text in facts.items() if text},
        "histogram": item.stats.histogram
        if item.stats and item.stats.min != item.stats.max
        else (),
        "pictures": {label: asdict(picture) for label, picture in pictures.items() if picture},
    }
    return {"parent": -1 if row.parent is None else row.parent} | {
        key: value for key, value in record.items() if value
    }


def _statistics(stats: Stats | None) -> dict[str, str]:
    if stats is None:
        return {}
    number = cells.number_text
    return {
        "NaN": f"{stats.nans:,}" * bool(stats.nans),
        "Infinite": f"{stats.infs:,}" * bool(stats.infs),
        "Range": f"{number(stats.min)} to {number(stats.max)}" * (stats.min is not None),
        "Mean": number(stats.mean),
        "Std": number(stats.std),
        "Zeros": share_text(stats.zeros, 1),
    }
