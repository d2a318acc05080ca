"""Narrowing the tree to one module, or closing it to one row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from summarize.records.graph import Graph, is_within
from summarize.records.totals import resolve_path
from summarize.view.dataflow import Flow
from summarize.view.tree_builder import Outline
from summarize.view.tree_item import Item


def as_one_row(root: Item) -> Item:
    inside = [child for child in root.children if child.kind not in ("input", "output")]
    steps = [child for child in inside if child.in_flow]
    whole = replace(root, label="model", children=inside, holds_alarm=False)
    whole.start, whole.stop = (steps[0].start, steps[-1].stop) if steps else (0, 0)
    ends = {kind: [c for c in root.children if c.kind == kind] for kind in ("input", "output")}
    return replace(root, children=[*ends["input"], whole, *ends["output"]])


def focused(graph: Graph, flow: Flow, root: Item, focus: str, *, every_call: bool) -> Item:
    """The calls of one module, between rows for what feeds them and for what they feed.

    Unless `every_call`, the first of many calls stands for the rest.
    """
    path = resolve_path(graph, focus)
    if not path:
        return root
    chosen = [replace(item, label=item.path) for item in _within(root, path)]
    if not every_call and len(chosen) > 2 and {item.path for item in chosen} == {path}:
        del chosen[1:]
    module = next(module for module in graph.modules if module.path == path)
    chosen = chosen or [Outline(graph, flow).idle(module, "")]
    inside = {step for item in chosen for step in range(item.start, item.stop)}
    if len(chosen) > 1:
        whole = Item(
            "module", path, module.type, path, chosen[0].start, max(inside, default=-1) + 1
        )
        whole.add_children(
            [replace(item, label=item.path[len(path) + 1 :] or path) for item in chosen]
        )
        if len(inside) == whole.stop - whole.start:
            chosen = [whole]
    feeding = sorted({source for step in inside for source in flow.sources[step]} - inside)
    before = [
        Item(
            "input", flow.nodes[step].name, "", "", step, step + 1, outputs=flow.nodes[step].outputs
        )
        for step in feeding
    ]
    readers = [
        at
        for at, sources in enumerate(flow.sources)
        if at not in inside and inside.intersection(sources)
    ]
    spare = [at for at in readers if at not in feeding]
    after = [Item("output", "output", "", "", at, at + 1) for at in spare[-1:]]
    holder = Item("module", "", root.type, "", 0, len(flow.nodes))
    holder.add_children(before + chosen + after)
    holder.trainable = holder.trainable or root.trainable
    return holder


def _within(item: Item, path: str) -> Iterator[Item]:
    for child in item.children:
        if is_within(child.path, path) and child.kind not in ("op", "rest", "input", "output"):
            yield child
        else:
            yield from _within(child, path)
