"""The steps worth showing, with the edges of hidden ones carried across."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from summarize.records.graph import Graph, Node


@dataclass(frozen=True)
class Flow:
    """The visible steps, each with its sources, its weights and whether an input leads to it.

    `shown_before[i]` is how many of them come before node i of the graph.
    """

    nodes: list[Node]
    sources: list[tuple[int, ...]]
    weights: list[tuple[str, ...]]
    fed: list[bool]
    shown_before: list[int]

    def wiring(self, start: int, stop: int) -> tuple[tuple[int, ...], ...]:
        """The edges within a run of steps, the same wherever the run lies."""
        return tuple(
            [
                steps if reach <= at else tuple(filter(at.__ge__, steps))
                for at, (steps, reach) in enumerate(self._steps_back[start:stop])
            ]
        )

    @cached_property
    def _steps_back(self) -> list[tuple[tuple[int, ...], int]]:
        """How far before each step its sources lie, and the furthest of them."""
        distances = [tuple(map(at.__sub__, sources)) for at, sources in enumerate(self.sources)]
        return [(steps, max(steps) if steps else 0) for steps in distances]

    def continues(self, first: int, new: int, length: int) -> bool:
        """Whether the block at `new` is wired like that at `first`, so a fold draws no false edge.

        Each copy must be fed alike, by the copy before it or by what feeds the first. And whatever
        reads one copy from outside must read the next one too.
        """
        last = new - length
        feeds = self._feeds(new, length)
        if self.wiring(new, new + length) != self.wiring(first, first + length):
            return False
        if last > first and feeds != self._feeds(last, length):
            return False
        chained = any(source < 0 for sources in feeds for source in sources)
        for offset, sources in enumerate(feeds):
            outside = {source for source in sources if source >= 0}
            usual = {source for source in self.sources[first + offset] if source < first}
            taps, next_taps = (
                {reader for reader in self.readers[start + offset] if reader >= new + length}
                for start in (last, new)
            )
            if not (
                outside <= usual and taps <= next_taps
                if chained
                else (outside, taps) == (usual, next_taps)
            ):
                return False
        return True

    def _feeds(self, start: int, length: int) -> list[set[int]]:
        """Each step's sources outside a copy. Those in the copy before count back from its end."""
        return [
            {
                source - start if source >= start - length else source
                for source in sources
                if source < start
            }
            for sources in self.sources[start : start + length]
        ]

    @cached_property
    def readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.nodes]
        for reader, sources in enumerate(self.sources):
            for source in sources:
                readers[source].append(reader)
        return readers

    @cached_property
    def has_values(self) -> bool:
        return any(output.stats for node in self.nodes for output in node.outputs)

    @cached_property
    def learned(self) -> list[bool]:
        """For each step, whether a product or a weight outside a layer leads to it."""
        flags: list[bool] = []
        for node, weights, sources in zip(self.nodes, self.weights, self.sources):
            flags.append(bool(node.macs or weights) or any(flags[source] for source in sources))
        return flags


def visible_flow(graph: Graph, *, bookkeeping: bool) -> Flow:
    flow = Flow([], [], [], [], [0])
    stands_for: dict[str, tuple[int, ...]] = {}
    carried_weights: dict[str, tuple[str, ...]] = {}
    alarmed = graph.alarmed_nodes
    unfed: dict[str, Node] = {}
    for node in graph.nodes:
        names = node.sources
        if node.kind != "input" and (not names or (unfed and all(map(unfed.__contains__, names)))):
            unfed[node.name] = node
        if len(names) == 1:
            sources = stands_for[names[0]]
        else:
            if unfed and node.kind == "layer" and graph.measured:
                names = tuple([n for n in names if not _is_weight_of(node, unfed.get(n))])
            sources = tuple(dict.fromkeys([s for name in names for s in stands_for[name]]))
        weights = node.weights
        for name in node.sources if carried_weights else ():
            weights += carried_weights.get(name, ())
        if node.bookkeeping and not bookkeeping and node.name not in alarmed:
            stands_for[node.name] = sources
            if weights:
                carried_weights[node.name] = tuple(dict.fromkeys(weights))
        else:
            stands_for[node.name] = (len(flow.nodes),)
            flow.nodes.append(node)
            flow.sources.append(sources)
            flow.weights.append(weights)
            flow.fed.append(node.name not in unfed)
        flow.shown_before.append(len(flow.nodes))
    return flow


def _is_weight_of(layer: Node, source: Node | None) -> bool:
    """Whether a step that no input feeds made a weight of the layer, and none of its arguments."""
    return (
        source is not None and source.kind == "op" and set(source.outputs).isdisjoint(layer.inputs)
    )
