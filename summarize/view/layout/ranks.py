"""A layered graph layout: it puts the rows into ranks, top to bottom, and orders each rank.

An open module is a frame with ranks of its own. All edges from one source row share one wire, which
is known by that row's index. It enters or leaves a frame once, however many rows read it, and it
takes one slot in every rank that it has to pass.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from summarize.view import View
from summarize.view.edges import Edge


class Slot(NamedTuple):
    """A place in a rank. It holds a row's box or, if `passing`, the wire from that row."""

    row: int
    passing: bool


@dataclass(frozen=True)
class LayeredLayout:
    """The ranks of each frame, and the sources whose wires enter and leave each box or frame.

    All three are keyed by the index of a row. The top level is under None.
    """

    ranks: dict[int | None, list[list[Slot]]]
    incoming: dict[int | None, list[int]]
    outgoing: dict[int | None, list[int]]

    def reads(self, slot: Slot) -> list[int]:
        return [slot.row] if slot.passing else self.incoming[slot.row]

    def gives(self, slot: Slot) -> list[int]:
        return [slot.row] if slot.passing else self.outgoing[slot.row]


class TooWide(Exception):
    """Some rank needs more slots than there is room for."""


def lay_out_layers(
    view: View, edges: Iterable[Edge], most_slots: float = math.inf, abreast: float = math.inf
) -> LayeredLayout:
    """Rank the view's rows, with at most `abreast` boxes side by side.

    If `abreast` is finite, a frame has a rank to itself. Raises TooWide if a rank would have more
    than `most_slots` slots.
    """
    rows = view.rows
    layers = LayeredLayout({}, defaultdict(list), defaultdict(list))
    entered: set[tuple[int, int]] = set()
    left: set[tuple[int, int]] = set()
    for source, target in edges:
        upper: int | None = source
        lower: int | None = target
        while upper != lower:  # a parent's row precedes its children's, so climb from the later
            if lower is not None and (upper is None or lower > upper):
                if (lower, source) not in entered:
                    entered.add((lower, source))
                    layers.incoming[lower].append(source)
                lower = rows[lower].parent
            elif upper is not None:
                if (upper, source) not in left:
                    left.add((upper, source))
                    layers.outgoing[upper].append(source)
                upper = rows[upper].parent
    members: dict[int | None, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.item.has_steps:
            members[row.parent].append(index)
    for frame, children in members.items():
        shares = {
            row: 1 if rows[row].is_frame and abreast < math.inf else 1 / abreast for row in children
        }
        layers.ranks[frame] = _ordered(layers, frame, _ranked(layers, frame, shares, most_slots))
    return layers


def _ranked(
    layers: LayeredLayout, frame: int | None, children: dict[int, float], most_slots: float
) -> list[list[Slot]]:
    """Put a frame's children into ranks. `children` says what share of a rank each takes up."""
    taken: dict[int, float] = defaultdict(float)
    made_at = dict.fromkeys(layers.incoming[frame], -1)
    read_at: dict[int, list[int]] = defaultdict(list)
    rank_of = {}
    for child, share in children.items():
        rank = 1 + max((made_at[source] for source in layers.incoming[child]), default=-1)
        while taken[rank] + share > 1.01:
            rank += 1
        rank_of[child] = rank
        taken[rank] += share
        made_at.update(dict.fromkeys(layers.outgoing[child], rank))
        for source in layers.incoming[child]:
            read_at[source].append(rank)
    ranks: list[list[Slot]] = [[] for _ in range(max(rank_of.values()) + 1)]
    for source in layers.outgoing[frame]:
        read_at[source].append(len(ranks))
    for child in children:
        sources = layers.outgoing[child]
        if sources and not layers.incoming[child]:  # what has no source waits until it is needed
            later = range(min(min(read_at[source]) for source in sources) - 1, rank_of[child], -1)
            taken[rank_of[child]] -= children[child]
            rank_of[child] = next(
                (r for r in later if taken[r] + children[child] <= 1.01), rank_of[child]
            )
            taken[rank_of[child]] += children[child]
            made_at.update(dict.fromkeys(sources, rank_of[child]))
        ranks[rank_of[child]].append(Slot(child, False))
    passes = {
        source: range(made_at[source] + 1, max(readers)) for source, readers in read_at.items()
    }
    # Counted first, because a thousand wires that each pass a thousand ranks are slow to list.
    changes = [0] * (len(ranks) + 1)
    for span in filter(None, passes.values()):
        changes[span.start] += 1
        changes[span.stop] -= 1
    if any(len(rank) + passing > most_slots for rank, passing in zip(ranks, accumulate(changes))):
        raise TooWide
    for source, span in passes.items():
        for rank in span:
            ranks[rank].append(Slot(source, True))
    return [rank for rank in ranks if rank]


def _ordered(layers: LayeredLayout, frame: int | None, ranks: list[list[Slot]]) -> list[list[Slot]]:
    """Sort each rank so that a slot lies below its sources. On a tie, wires keep to the right."""
    place = {source: float(at) for at, source in enumerate(layers.incoming[frame])}
    for rank in ranks:
        wanted = {}
        for slot in rank:
            sources = layers.reads(slot)
            wanted[slot] = (
                sum(place[source] for source in sources) / len(sources) if sources else float("inf")
            )
        rank.sort(key=lambda slot: (wanted[slot], slot.passing, slot.row))
        place = {source: float(at) for at, slot in enumerate(rank) for source in layers.gives(slot)}
    return ranks
