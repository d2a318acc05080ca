"""Checks whether a module's copies have such similar values and gradients that they may fold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from summarize.records.graph import Graph, Node
from summarize.records.totals import joint_norm, module_totals
from summarize.view.dataflow import Dataflow

_GRADIENT_FACTOR, _STD_FACTOR, _ZEROS_APART = 10, 3, 0.25


class ValueSimilarity:
    """Keeps a fold from hiding a copy that is dead, or whose gradient vanishes or explodes."""

    def __init__(self, graph: Graph, dataflow: Dataflow) -> None:
        self._nodes = dataflow.nodes
        norms = {w.identity: w.grad_norm for module in graph.modules for w in module.weights}
        modules = module_totals(graph)
        self._gradients = [
            modules[node.module].grad_norm
            if node.kind == "layer"
            else joint_norm([norms.get(name) for name in weights])
            for node, weights in zip(dataflow.nodes, dataflow.weights)
        ]
        self._shown_by = list(range(len(dataflow.nodes)))  # the step whose row stands for each

    def verdicts(self, start: int, stop: int) -> Iterator[bool]:
        """Yield for each following copy of these steps whether it is similar to those before."""
        ranges: dict[int, list[float]] = defaultdict(list)

        def fits(first: int, step: int) -> bool:
            seen = ranges[self._shown_by[first]]
            if (norm := self._gradients[step]) is not None:
                seen[:] = min([norm, *seen]), max([norm, *seen])
            if seen and not _within_factor(seen[0], seen[1], _GRADIENT_FACTOR):
                return False
            return _have_similar_values(self._nodes[first], self._nodes[step])

        is_even = all(fits(first, first) for first in range(start, stop))
        for shift in count(stop - start, stop - start):
            yield is_even and all(fits(first, first + shift) for first in range(start, stop))

    def note_fold(self, start: int, stop: int, copies: int) -> None:
        """Record that the rows of these steps now stand for all their copies."""
        self._shown_by[start : start + (stop - start) * copies] = (
            self._shown_by[start:stop] * copies
        )


def _have_similar_values(node: Node, other: Node) -> bool:
    pairs = [(a.stats, b.stats) for a, b in zip(node.outputs, other.outputs)]
    return all(
        abs(a.zeros - b.zeros) <= _ZEROS_APART and _within_factor(a.std, b.std, _STD_FACTOR)
        for a, b in pairs
        if a and b
    )


def _within_factor(a: float | None, b: float | None, factor: float) -> bool:
    if a is None or b is None:
        return a is b
    return not (a > factor * b or b > factor * a)
