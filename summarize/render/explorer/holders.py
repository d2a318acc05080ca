"""Finds the row that holds each parameter and buffer, under every name that it has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from summarize.records.graph import Graph
from summarize.records.paths import is_within, join_path, lineage
from summarize.view import View


class Held(NamedTuple):
    """A tensor's full name. Its `row` is None if it is the model's own, since that has no row."""

    row: int | None
    kind: str  # "Parameter" or "Buffer"
    name: str


def held_tensors(view: View) -> Iterator[Held]:
    """Each tensor with the row that counts it, or else that of the nearest module around it."""
    row_of: dict[str, int | None] = {} if view.options.focus else {"": None}
    for at, row in enumerate(view.rows):
        for copy in (row.item, *row.item.other_copies):
            if copy.is_call or copy.kind == "idle":
                row_of.setdefault(copy.path, at)
            for weight in copy.weights:
                row_of.setdefault(weight.name, at)
    for kind, name in _tensors(view.graph):
        holder = next((path for path in lineage(name) if path in row_of), None)
        if holder is not None:
            yield Held(row_of[holder], kind, name)


def _tensors(graph: Graph) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    below: dict[str, list[tuple[str, str]]] = {}
    for module in graph.modules:
        found += [("Parameter", weight.name) for weight in module.weights]
        found += [("Buffer", join_path(module.path, name)) for name in module.buffers]
        if first := module.same_as:
            if first not in below:
                below[first] = [(kind, name) for kind, name in found if is_within(name, first)]
            found += [(kind, module.path + name[len(first) :]) for kind, name in below[first]]
    return found
