"""Lays out the dataflow beside the table's rows, as `git log --graph` does.

A lane is a column that carries one row's output down to the last row that reads it.
"""

from __future__ import annotations

from typing import NamedTuple

from summarize.view import View
from summarize.view.edges import Edge, adjacency


class LaneRow(NamedTuple):
    """The lanes beside one row, by their columns.

    Attributes:
        column: Where the row's own dot is, if it has one.
        passing: The lanes that go by without being read.
        tapped: The lanes that the row reads, and that go on.
        ended: The lanes that the row is the last to read.
        has_undrawn_sources: Whether the row has a source for which no lane was free.
        below: The lanes that go on below the row.
    """

    column: int | None
    passing: frozenset[int]
    tapped: frozenset[int] = frozenset()
    ended: frozenset[int] = frozenset()
    has_undrawn_sources: bool = False
    below: frozenset[int] = frozenset()


def is_plain_chain(view: View) -> bool:
    """Whether each row feeds just the next one, so that lanes would say nothing."""
    return set(view.edges) == set(zip(view.vertices, view.vertices[1:])) and not view.back_edges


def lay_out_lanes(view: View, most: int) -> list[LaneRow]:
    """Lay out the lanes beside each row, in at most `most` columns."""
    undrawn = _edges_without_room(view, most - 1)
    last_reader: dict[int, int] = {}
    for source, target in view.wires:
        if (source, target) not in undrawn:
            last_reader[source] = max(target, last_reader.get(source, 0))
    lanes: dict[int, int] = {}
    laid: list[LaneRow] = []
    dead_ends: set[int] = set()  # below a dot that has no lane, another would look connected to it
    for index, row in enumerate(view.rows):
        if not row.is_vertex:
            live = frozenset(lanes.values())
            laid.append(LaneRow(None, live, below=live))
            dead_ends = set()
            continue
        sources = [s for s in view.sources_of.get(index, ()) if s not in view.named]
        drawn = [source for source in sources if (source, index) not in undrawn]
        ended = {lanes.pop(source) for source in drawn if last_reader[source] == index}
        tapped = {lanes[source] for source in drawn if source in lanes}
        taken = {*lanes.values(), *dead_ends}
        column = min(ended) if ended else next(c for c in range(len(taken) + 1) if c not in taken)
        passing = frozenset(lanes.values()) - tapped
        if index in last_reader:
            lanes[index] = column
        joined = {column, *ended, *tapped}
        dead_ends = {crossed for crossed in dead_ends if min(joined) < crossed < max(joined)}
        if index not in last_reader:
            dead_ends.add(column)
        below = frozenset(lanes.values())
        laid.append(
            LaneRow(column, passing, frozenset(tapped), frozenset(ended), drawn != sources, below)
        )
    return laid


def _edges_without_room(view: View, room: int) -> set[Edge]:
    """Find the edges that get no lane. If lanes run out, the one read latest is dropped."""
    readers = adjacency(sorted(view.wires, reverse=True))  # the next reader comes last
    undrawn: set[Edge] = set()
    live: set[int] = set()
    for index in range(len(view.rows)):
        for source in live.intersection(view.sources_of.get(index, ())):
            readers[source].pop()
            if not readers[source]:
                live.remove(source)
        if readers.get(index):
            live.add(index)
        if len(live) > room:
            loser = max(live, key=lambda source: (readers[source][-1], -source))
            undrawn.update((loser, target) for target in readers[loser])
            live.remove(loser)
    return undrawn
