"""The edges between the rows of a view, and which of them are drawn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from summarize.view.dataflow import Flow
from summarize.view.loops import Loops
from summarize.view.rows import Row

Edge = tuple[int, int]  # two rows, the source first
Copies = tuple[tuple[int, int], ...]  # which copy a step is in, of each open fold around it
_MANY_ROWS, _MANY_STEPS = 5, 4


class RowEdges(NamedTuple):
    """RowEdges down, each with a step whose output it carries, and those to a loop's next turn."""

    forward: dict[Edge, int]
    back: list[Edge]


def edges_between(rows: list[Row], flow: Flow, loops: Loops, *, focused: bool) -> RowEdges:
    row_of, copies = _rows_of_steps(rows, len(flow.nodes), loops)
    # What a focus leaves out is one boundary row, the last, that all outside readers share.
    beyond = len(rows) - 1 if focused and rows[-1].item.kind == "output" else None
    forward: dict[Edge, int] = {}
    back: dict[Edge, None] = {}
    for target, sources in enumerate(flow.sources):
        to = row_of[target]
        for source in sources:
            origin = row_of[source]
            if origin is None or (origin == to and not rows[origin].in_loop):
                continue
            if _in_different_copies(copies[source], copies[target]):
                continue
            end = to
            if beyond is not None and (to is None or rows[to].item.kind == "input"):
                end = None if rows[origin].item.kind == "input" else beyond
            if (
                end is not None
                and rows[end].in_loop
                and source in loops.earlier_turns.get(target, ())
            ):
                back[origin, end] = None
            elif end is not None and origin < end:
                forward.setdefault((origin, end), source)
    return RowEdges(forward, list(back))


def named_sources(
    rows: list[Row], flow: Flow, edges: dict[Edge, int], sources: dict[int, list[int]]
) -> set[int]:
    """The rows whose result many blocks read on the side. Each reader names it, with no wire."""
    readers = adjacency(edges)
    vertices = [index for index, row in enumerate(rows) if row.is_vertex]
    named = set()
    for source, following in zip(vertices, vertices[1:]):
        targets = readers.get(source, [])
        steps = {edges[source, target] for target in targets}
        # One that feeds the next row is the main line, however many others read it too.
        is_context = len(targets) >= _MANY_ROWS and following not in targets
        # Positions and masks come from no other row, and are no block's only source.
        is_table = (
            source != vertices[0]
            and source not in sources
            and any(len(flow.readers[s]) >= _MANY_STEPS and not flow.learned[s] for s in steps)
            and sum(rows[target].copies for target in targets) >= _MANY_STEPS
            and all(sources[target][1:] for target in targets)
        )
        if is_context or is_table:
            named.add(source)
    return named


def adjacency(pairs: Iterable[Edge]) -> dict[int, list[int]]:
    """For each row that comes first in some pairs, those that come second."""
    grouped = defaultdict(list)
    for first, second in pairs:
        grouped[first].append(second)
    return dict(grouped)


def _rows_of_steps(
    rows: list[Row], size: int, loops: Loops
) -> tuple[list[int | None], list[Copies]]:
    row_of: list[int | None] = [None] * size
    copies: list[Copies] = [()] * size
    for index in reversed(range(len(rows))):  # children before their parents
        row, item = rows[index], rows[index].item
        if row.is_vertex:
            row_of[item.start : item.end] = [index] * (item.end - item.start)
        elif row.is_frame:
            for step in range(item.start, item.stop) if item.kind == "loop" else ():
                shown = loops.shown_as.get(step, step)
                row_of[step], copies[step] = row_of[shown], copies[shown]
            if item.repeat > 1:
                row_of[item.start : item.end] = row_of[item.start : item.stop] * item.repeat
                copies[item.start : item.end] = [
                    ((index, copy), *inner)
                    for copy in range(item.repeat)
                    for inner in copies[item.start : item.stop]
                ]
    return row_of, copies


def _in_different_copies(a: Copies, b: Copies) -> bool:
    return a != b and any(x[0] == y[0] and x[1] != y[1] for x, y in zip(a, b))
