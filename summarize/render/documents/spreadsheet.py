"""CSV: raw numbers, one row a module. Nothing is folded, and the model's own row has the totals."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from summarize.records.graph import Graph, TensorInfo
from summarize.records.paths import is_within, lineage
from summarize.records.totals import MEASURED, module_totals, resolve_path
from summarize.records.units import shape_text
from summarize.records.view_options import ViewOptions
from summarize.render.page import Page
from summarize.view import View

_FIGURES = (
    "params trainable_params param_bytes buffer_bytes macs activation_bytes macs_exact".split()
)


def render(view: View, page: Page) -> str:
    return csv_text(module_rows(view.graph, view.options), page)


def module_rows(graph: Graph, options: ViewOptions) -> list[dict[str, object]]:
    top, limit = resolve_path(graph, options.focus or ""), options.depth
    graph = _with_activations_apart(graph)
    modules = {
        path: module
        for path, module in module_totals(graph).items()
        if is_within(path, top) and (limit is None or _depth(path) - _depth(top) <= limit)
    }
    params, macs = _own_figures(graph, modules)
    rows: list[dict[str, object]] = []
    for path, module in modules.items():
        calls = module.calls
        ins, outs = (calls[0].inputs, calls[0].outputs) if calls else ((), ())
        rows.append(
            {"module": path or "(total)", "type": module.type, "depth": _depth(path)}
            | {"calls": len(calls), "input": plain_shapes(ins), "output": plain_shapes(outs)}
            | {figure: getattr(module, figure) for figure in _FIGURES}
            | {"own_params": params[path], "own_macs": macs[path] if graph.measured else None}
            | ({"input_axes": _axes(ins), "output_axes": _axes(outs)} if graph.axes else {})
            | {name: value for name in MEASURED if (value := getattr(module, name)) is not None}
        )
    return rows


def _with_activations_apart(graph: Graph) -> Graph:
    """Make each called name of a shared layer without weights a module, so that it gets a row."""
    by_path = {module.path: module for module in graph.modules}
    holders = {path.rpartition(".")[0] for path in by_path}
    calls = []
    for call in graph.calls:
        first = by_path[call.module]
        if call.alias and call.alias in by_path and not (first.weights or first.path in holders):
            by_path[call.alias] = replace(first, path=call.alias, buffer_bytes=0)
            call = replace(call, module=call.alias)
        calls.append(call)
    return replace(graph, modules=tuple(by_path.values()), calls=tuple(calls))


def csv_text(rows: list[dict[str, object]], page: Page) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    table: list[Iterable[object]] = [rows[0], *(row.values() for row in rows)]
    for row in table:
        writer.writerow(_inert(page.text(x)) if isinstance(x, str) else x for x in row)
    return out.getvalue().removesuffix("\n")


def _own_figures(graph: Graph, shown: Mapping[str, object]) -> tuple[Counter[str], Counter[str]]:
    """Count each parameter and each MAC once, in the nearest module that has a row."""

    def nearest(path: str) -> str | None:
        return next((holder for holder in lineage(path) if holder in shown), None)

    params, macs = Counter[str](), Counter[str]()
    counted = set()
    for module in graph.modules:
        for weight in module.weights:
            if (row := nearest(module.path)) is not None and weight.identity not in counted:
                counted.add(weight.identity)
                params[row] += weight.count
    rows: list[str | None] = []
    for call in graph.calls:
        row = nearest(call.module)
        rows.append(rows[call.parent] if row is None and call.parent is not None else row)
    for node in graph.nodes:
        if (row := rows[node.call]) is not None:
            macs[row] += node.macs
    return params, macs


def _depth(path: str) -> int:
    return path.count(".") + 1 if path else 0


def plain_shapes(tensors: Iterable[TensorInfo]) -> str:
    return " ".join("x".join(map(str, tensor.shape)) or "scalar" for tensor in tensors)


def _axes(tensors: Iterable[TensorInfo]) -> str:
    return " ".join(shape_text(tensor.axes or ()) for tensor in tensors)


def _inert(name: str) -> str:
    """Quote a leading sign, which a spreadsheet would take for the start of a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
