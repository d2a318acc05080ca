"""The steps worth showing, with the edges of hidden ones carried across."""

from __future__ import annotations

from dataclasses import dataclass

from summarize.graph import Graph, Node


@dataclass(frozen=True)
class Flow:
    """`sources` and `weights` go with `nodes`. `shown_before[i]` counts up to the graph's node i."""

    nodes: list[Node]
    sources: list[tuple[int, ...]]
    weights: list[tuple[str, ...]]
    shown_before: list[int]

    def wiring(self, start: int, stop: int) -> tuple[tuple[int, ...], ...]:
        """The edges within a run of steps, the same wherever the run lies."""
        return tuple(
            [
                tuple([s - start for s in sources if s >= start])
                for sources in self.sources[start:stop]
            ]
        )


def visible_flow(graph: Graph, *, bookkeeping: bool) -> Flow:
    flow = Flow([], [], [], [0])
    stands_for: dict[str, tuple[int, ...]] = {}
    carried_weights: dict[str, tuple[str, ...]] = {}
    alarm = graph.nonfinite.node if graph.nonfinite else None
    for node in graph.nodes:
        sources = tuple(dict.fromkeys([s for name in node.sources for s in stands_for[name]]))
        weights = node.weights
        for name in node.sources:
            weights += carried_weights.get(name, ())
        if node.bookkeeping and not bookkeeping and node.name != alarm:
            stands_for[node.name] = sources
            if weights:
                carried_weights[node.name] = tuple(dict.fromkeys(weights))
        else:
            stands_for[node.name] = (len(flow.nodes),)
            flow.nodes.append(node)
            flow.sources.append(sources)
            flow.weights.append(weights)
        flow.shown_before.append(len(flow.nodes))
    return flow
