"""Dataflow beside a list of rows, as in `git log --graph`: a lane for each live result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from summarize.view import View


class LaneRow(NamedTuple):
    """Columns of lanes. The row's step sits in `column`, and reads `tapped` and `ended` lanes."""

    column: int | None
    passing: frozenset[int]
    tapped: frozenset[int] = frozenset()
    ended: frozenset[int] = frozenset()
    has_undrawn_sources: bool = False
    below: frozenset[int] = frozenset()


def is_plain_chain(view: View) -> bool:
    vertices = [index for index, row in enumerate(view.rows) if row.is_vertex]
    return set(view.edges) == set(zip(vertices, vertices[1:])) and not view.back_edges


def lay_out_lanes(view: View, most: int) -> list[LaneRow]:
    """The lanes of each row, in at most `most` columns. A row says if a source had no room."""
    undrawn = _edges_without_room(view, most - 1)
    last_reader: dict[int, int] = {}
    for source, target in view.wires:
        if (source, target) not in undrawn:
            last_reader[source] = max(target, last_reader.get(source, 0))
    lanes: dict[int, int] = {}
    laid: list[LaneRow] = []
    for index, row in enumerate(view.rows):
        if not row.is_vertex:
            live = frozenset(lanes.values())
            laid.append(LaneRow(None, live, below=live))
            continue
        sources = [s for s in view.sources_of.get(index, ()) if s not in view.named]
        drawn = [source for source in sources if (source, index) not in undrawn]
        ended = {lanes.pop(source) for source in drawn if last_reader[source] == index}
        tapped = {lanes[source] for source in drawn if source in lanes}
        # Straight below another step, it would look connected to it.
        taken = {*lanes.values(), laid[-1].column if laid else None}
        column = min(ended) if ended else next(c for c in range(len(taken) + 1) if c not in taken)
        passing = frozenset(lanes.values()) - tapped
        if index in last_reader:
            lanes[index] = column
        below = frozenset(lanes.values())
        laid.append(
            LaneRow(column, passing, frozenset(tapped), frozenset(ended), drawn != sources, below)
        )
    return laid


def _edges_without_room(view: View, room: int) -> Collection[tuple[int, int]]:
    """The edges that get no lane. Of too many live results, that needed furthest ahead loses."""
    readers: dict[int, list[int]] = defaultdict(list)
    for source, target in sorted(view.wires, reverse=True):
        readers[source].append(target)
    undrawn: set[tuple[int, int]] = set()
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
