"""The graph of the steps that a view shows. An edge through a hidden step goes straight on."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

from summarize.records.graph import Graph, Node


@dataclass(frozen=True)
class Dataflow:
    """The visible steps in execution order. A step is known by its index in these lists.

    Attributes:
        nodes: Each step's record.
        sources: The steps whose outputs each step reads.
        weights: The parameters that each step reads, directly or through hidden steps.
        depends_on_input: Whether an input of the model leads to each step.
        shown_before: For each node of the full graph, how many visible steps come before it.
    """

    nodes: list[Node]
    sources: list[tuple[int, ...]]
    weights: list[tuple[str, ...]]
    depends_on_input: list[bool]
    shown_before: list[int]

    def wiring(self, start: int, stop: int) -> tuple[tuple[int, ...], ...]:
        """The edges within a run of steps, as distances, so that equal runs compare equal."""
        return tuple(
            [
                distances if longest <= at else tuple([d for d in distances if d <= at])
                for at, (distances, longest) in enumerate(self._distances[start:stop])
            ]
        )

    @cached_property
    def _distances(self) -> list[tuple[tuple[int, ...], int]]:
        """For each step, how far before it each of its sources lies, and the longest distance."""
        per_step = [tuple([at - s for s in sources]) for at, sources in enumerate(self.sources)]
        return [(distances, max(distances) if distances else 0) for distances in per_step]

    def continues(self, first: int, new: int, length: int) -> bool:
        """Whether the `length` steps at `new` can join the copies that start at `first`.

        A fold must draw no false edge. So every copy must be fed in the same way, by the copy
        before it or by what feeds the first. And a step outside that reads one copy must read
        the next one too.
        """
        last = new - length
        feeds = self._outside_sources(new, length)
        if self.wiring(new, new + length) != self.wiring(first, first + length):
            return False
        if last > first and feeds != self._outside_sources(last, length):
            return False
        chained = any(source < 0 for sources in feeds for source in sources)
        for offset, sources in enumerate(feeds):
            outside = {source for source in sources if source >= 0}
            usual = {source for source in self.sources[first + offset] if source < first}
            last_readers = {r for r in self.readers[last + offset] if r >= new + length}
            new_readers = {r for r in self.readers[new + offset] if r >= new + length}
            if chained:
                matches = outside <= usual and last_readers <= new_readers
            else:
                matches = outside == usual and last_readers == new_readers
            if not matches:
                return False
        return True

    def _outside_sources(self, start: int, length: int) -> list[set[int]]:
        """For each step of a copy, its sources before the copy.

        A source in the previous copy is given as a negative offset from `start`.
        """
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
    def depends_on_weights(self) -> list[bool]:
        """For each step, whether it or a step upstream has MACs, or is an op on a parameter."""
        flags: list[bool] = []
        for node, weights, sources in zip(self.nodes, self.weights, self.sources):
            flags.append(bool(node.macs or weights) or any(flags[source] for source in sources))
        return flags


def layers_that_do_nothing(graph: Graph) -> dict[str, str]:
    """The type of each layer that a reader would not miss, by the name of its node.

    A layer whose mode differs from the model's may be the very bug that the reader looks for. In
    train mode, a layer of the user's may act in another pass or on the gradient.
    """
    mode, alarmed = graph.modules[0].training, graph.alarmed_nodes
    holders = {module.path.rpartition(".")[0] for module in graph.modules}
    plain = {m.path for m in graph.modules if m.training == mode and not m.weights} - holders
    return {
        node.name: "empty Sequential" if node.type == "Sequential" else node.type
        for node in graph.nodes
        if node.does_nothing
        and node.module in plain
        and node.name not in alarmed
        and (not mode or node.type in ("Identity", "Sequential"))
    }


def visible_dataflow(graph: Graph, *, bookkeeping: bool, without: Container[str] = ()) -> Dataflow:
    """The steps but for those in `without`, and for bookkeeping ops that no alarm names."""
    dataflow = Dataflow([], [], [], [], [0])
    stands_for: dict[str, tuple[int, ...]] = {}
    carried_weights: dict[str, tuple[str, ...]] = {}
    alarmed = graph.alarmed_nodes
    unfed: dict[str, Node] = {}  # the nodes that no input of the model leads to
    for node in graph.nodes:
        names = node.sources
        if node.kind != "input" and (not names or (unfed and unfed.keys() >= set(names))):
            unfed[node.name] = node
        if len(names) == 1:
            sources = stands_for[names[0]]
        else:
            if unfed and node.kind == "layer" and graph.measured:
                names = tuple([n for n in names if not _is_weight_of(node, unfed.get(n))])
            sources = tuple(dict.fromkeys([s for name in names for s in stands_for[name]]))
        weights = node.weights
        if carried_weights:
            for name in node.sources:
                weights += carried_weights.get(name, ())
        is_unwanted = node.bookkeeping and not bookkeeping and node.name not in alarmed
        if is_unwanted or node.name in without:
            stands_for[node.name] = sources
            if weights:
                carried_weights[node.name] = tuple(dict.fromkeys(weights))
        else:
            stands_for[node.name] = (len(dataflow.nodes),)
            dataflow.nodes.append(node)
            dataflow.sources.append(sources)
            dataflow.weights.append(weights)
            dataflow.depends_on_input.append(node.name not in unfed)
        dataflow.shown_before.append(len(dataflow.nodes))
    return dataflow


def _is_weight_of(layer: Node, source: Node | None) -> bool:
    """Whether `source`, which no input leads to, computed a weight and not an argument."""
    return (
        source is not None and source.kind == "op" and set(source.outputs).isdisjoint(layer.inputs)
    )
