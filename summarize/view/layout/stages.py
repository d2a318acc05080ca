"""Finds the stages on a model's main path and its skip connections, for the `volumes` format."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from summarize.records.view_options import ViewOptions
from summarize.view import View, build_view
from summarize.view.edges import Edge
from summarize.view.tree_item import TreeItem

_MOST_STAGES = 40


@dataclass(frozen=True)
class Stage:
    """A step that computes or changes the shape, with the element-wise steps after it."""

    name: str
    item: TreeItem
    shape: tuple[int, ...]

    @property
    def sizes(self) -> tuple[int | str, ...]:
        """The shape as it is written, in the axes' names if they have any."""
        return self.item.outputs[0].axes or self.shape

    @property
    def volume(self) -> tuple[int, int, int]:
        """Channels, height and width. A sequence of tokens stands upright, one token deep."""
        shape = [max(size, 1) for size in self.shape]
        if len(shape) >= 4:
            return prod(shape[1:-2]), shape[-2], shape[-1]
        return (shape[-1] if shape else 1), (shape[1] if len(shape) == 3 else 1), 1


def stages_of(view: View) -> tuple[list[Stage], list[Edge]]:
    """Return the stages, and the skip connections as pairs of their indices.

    A stage is a module with children, or in a shallow model a layer, whatever the view has open.
    """
    view = build_view(view.graph, ViewOptions(depth=1, focus=view.options.focus))
    top = view.root
    if len(view.dataflow.nodes) < 10 * _MOST_STAGES:
        unfolded = view.fully_open(unfolded=True)
        stages, skips = _stages(unfolded)
        depth = max((row.depth for row in unfolded.rows), default=0)
        if len(stages) <= _MOST_STAGES and depth <= (3 if view.options.focus else 2):
            return stages, skips
    return _stages(view.with_open(set(_around_stages(top, top))))


def _around_stages(item: TreeItem, top: TreeItem) -> Iterator[TreeItem]:
    """Yield the items to open: those whose submodules differ in shape, or that have most MACs."""
    for child in item.children:
        inner = [c for c in child.children if c.children and c.outputs and not c.is_merged]
        shapes = {module.outputs[0].shape for module in inner}
        holds_most = child.macs > 0.8 * top.macs and bool(inner)
        if child.is_call and child.repeat == 1 and (len(shapes) > 1 or holds_most):
            yield child
            yield from _around_stages(child, top)


def _stages(view: View) -> tuple[list[Stage], list[Edge]]:
    rows = [at for at in view.vertices if view.rows[at].item.outputs]
    stages: list[Stage] = []
    stage_of: dict[int, int] = {}
    for row in _main_path(view, rows):
        item = view.rows[row].item
        if not stages or _starts_stage(item, stages[-1]):
            stages.append(Stage(_stage_name(item), item, item.outputs[0].shape))
        stage_of[row] = len(stages) - 1
    # A side branch, such as a projection on a shortcut, counts as the connection that it lies on.
    reaches: dict[int, set[int]] = {}
    skips = set()
    for row in rows:
        sources = view.sources_of.get(row, ())
        origins = {stage for source in sources for stage in reaches.get(source, ())}
        if row not in stage_of:
            reaches[row] = origins
            continue
        stage = stage_of[row]
        reaches[row] = {stage}
        # For a residual addition at the end of a stage, even the stage before is a skip.
        joins_late = len(sources) > 1 and stages[stage].item is not view.rows[row].item
        nearest = stage - 1 if joins_late else stage - 2
        skips |= {(origin, stage) for origin in origins if origin <= nearest}
    return stages, sorted(skips)


def _main_path(view: View, rows: list[int]) -> list[int]:
    """The longest path through the given rows. A row with MACs counts double."""
    length: dict[int, int] = {}
    previous: dict[int, int | None] = {}
    for row in rows:
        sources = [source for source in view.sources_of.get(row, ()) if source in length]
        best = previous[row] = max(sources, key=length.__getitem__, default=None)
        length[row] = (2 if view.rows[row].item.macs else 1) + (0 if best is None else length[best])
    path = []
    step = max(rows, key=length.__getitem__, default=None)
    while step is not None:
        path.append(step)
        step = previous[step]
    return path[::-1]


def _starts_stage(item: TreeItem, before: Stage) -> bool:
    if item.macs or item.children or (item.kind == "op" and item.label == "cat"):
        return True
    return item.kind != "output" and prod(item.outputs[0].shape) != prod(before.shape)


def _stage_name(item: TreeItem) -> str:
    _, dash, last = item.label.partition("–")
    # The path `layers.0` and the label `0–31` make `layers.0–31`.
    name = item.path + dash + last if item.is_call else item.label
    return f"{name} {item.type}" if name.isdigit() else name
