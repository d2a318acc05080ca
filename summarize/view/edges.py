"""The edges between the rows of a view, and which of them are drawn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from summarize.view.dataflow import Dataflow
from summarize.view.loops import Loops
from summarize.view.rows import Row

Edge = tuple[int, int]  # two rows, the source first
Copies = tuple[tuple[int, int], ...]  # for each open fold around a step: its row, and which copy
_MANY_ROWS, _MANY_STEPS = 5, 4  # a source with this many readers is named, and not wired


class RowEdges(NamedTuple):
    """The edges to later rows, each with the step whose output it carries, and loops' edges."""

    forward: dict[Edge, int]
    back: list[Edge]


def edges_between(rows: list[Row], dataflow: Dataflow, loops: Loops, *, focused: bool) -> RowEdges:
    """Turn the edges between steps into edges between the rows that show those steps."""
    row_of, copies = _rows_of_steps(rows, len(dataflow.nodes), loops)
    # All readers outside a focused module share one output row, which is the last.
    outside = len(rows) - 1 if focused and rows[-1].item.kind == "output" else None
    forward: dict[Edge, int] = {}
    back: dict[Edge, None] = {}
    for target, sources in enumerate(dataflow.sources):
        for source in sources:
            origin, end = row_of[source], row_of[target]
            if origin is None or (origin == end and not rows[origin].in_loop):
                continue
            if _in_different_copies(copies[source], copies[target]):
                continue
            if outside is not None and (end is None or rows[end].item.kind == "input"):
                end = None if rows[origin].item.kind == "input" else outside
            if end is None:
                continue
            if rows[end].in_loop and source in loops.earlier_turns.get(target, ()):
                back[origin, end] = None
            elif origin < end:
                forward.setdefault((origin, end), source)
    return RowEdges(forward, list(back))


def named_sources(
    rows: list[Row],
    vertices: list[int],
    dataflow: Dataflow,
    edges: dict[Edge, int],
    sources: dict[int, list[int]],
) -> set[int]:
    """Find the rows that so many others read, like a mask, that their wires would be clutter."""
    readers = adjacency(edges)
    named = set()
    for source, following in zip(vertices, vertices[1:]):
        targets = readers.get(source, [])
        steps = {edges[source, target] for target in targets}
        # A row that feeds the next one is on the main path, however many others read it too.
        is_context = len(targets) >= _MANY_ROWS and following not in targets
        # Positions and masks come from no other row, and are never a reader's only source.
        is_table = (
            source != vertices[0]
            and source not in sources
            and any(
                len(dataflow.readers[s]) >= _MANY_STEPS and not dataflow.depends_on_weights[s]
                for s in steps
            )
            and sum(rows[target].copies for target in targets) >= _MANY_STEPS
            and all(len(sources[target]) > 1 for target in targets)
        )
        if is_context or is_table:
            named.add(source)
    return named


def adjacency(pairs: Iterable[Edge]) -> dict[int, list[int]]:
    """Group edges by their first row: `(0, 1), (0, 2)` gives `{0: [1, 2]}`."""
    grouped = defaultdict(list)
    for first, second in pairs:
        grouped[first].append(second)
    return dict(grouped)


def _rows_of_steps(
    rows: list[Row], size: int, loops: Loops
) -> tuple[list[int | None], list[Copies]]:
    """For each step, find the row that shows it, and which copy of each open fold it is in."""
    row_of: list[int | None] = [None] * size
    copies: list[Copies] = [()] * size
    for index in reversed(range(len(rows))):  # children before their parents
        row, item = rows[index], rows[index].item
        if row.is_vertex:
            row_of[item.start : item.end] = [index] * (item.end - item.start)
        elif row.is_frame:
            if item.kind == "loop":
                for step in range(item.start, item.stop):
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
