"""The main path through a model as a row of stages, and the connections that skip some."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from summarize.records.view_options import ViewOptions
from summarize.view import View, build_view
from summarize.view.tree_item import Item

_MOST_STAGES = 40


@dataclass(frozen=True)
class Stage:
    """A step that computes or changes the shape, with the element-wise steps after it."""

    name: str
    item: Item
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


def stages_of(view: View) -> tuple[list[Stage], list[tuple[int, int]]]:
    """The stages, whatever the view opens: a block each, or in a shallow model a layer each."""
    view = build_view(view.graph, ViewOptions(depth=1, focus=view.options.focus))
    top = view.root
    if len(view.flow.nodes) < 10 * _MOST_STAGES:
        unfolded = view.fully_open(unfolded=True)
        stages, skips = _stages(unfolded)
        depth = max((len(row.last) for row in unfolded.rows), default=0)
        if len(stages) <= _MOST_STAGES and depth <= 2 + bool(view.options.focus):
            return stages, skips
    return _stages(view.with_open(set(_around_stages(top, top))))


def _around_stages(item: Item, top: Item) -> Iterator[Item]:
    """The items to open: those that hold blocks of several shapes, or nearly all of the model."""
    for child in item.children:
        blocks = [
            part for part in child.children if part.children and part.outputs and not part.is_merged
        ]
        shapes = {block.outputs[0].shape for block in blocks}
        holds_most = child.macs > 0.8 * top.macs and bool(blocks)
        if child.is_call and child.repeat == 1 and (len(shapes) > 1 or holds_most):
            yield child
            yield from _around_stages(child, top)


def _stages(view: View) -> tuple[list[Stage], list[tuple[int, int]]]:
    rows = [at for at, row in enumerate(view.rows) if row.is_vertex and row.item.outputs]
    length: dict[int, int] = {}
    previous: dict[int, int | None] = {}
    for row in rows:
        sources = [source for source in view.sources_of.get(row, ()) if source in length]
        best = previous[row] = max(sources, key=length.__getitem__, default=None)
        length[row] = 1 + bool(view.rows[row].item.macs) + (0 if best is None else length[best])
    path = []
    step = max(rows, key=length.__getitem__, default=None)
    while step is not None:
        path.append(step)
        step = previous[step]

    stages: list[Stage] = []
    stage_of: dict[int, int] = {}
    for row in reversed(path):
        item = view.rows[row].item
        shape = item.outputs[0].shape
        only_reshapes = bool(stages) and prod(shape) == prod(stages[-1].shape)
        joins = item.kind == "op" and item.label == "cat"
        if (
            not stages
            or item.macs
            or item.children
            or not (only_reshapes or item.kind == "output")
            or joins
        ):
            # `layers.0` and `0–31` make `layers.0–31`.
            name = (
                item.path + "".join(item.label.partition("–")[1:]) if item.is_call else item.label
            )
            stages.append(Stage(f"{name} {item.type}" if name.isdigit() else name, item, shape))
        stage_of[row] = len(stages) - 1
    # A side branch, such as a projection on a shortcut, counts as the connection that it lies on.
    reaches: dict[int, set[int]] = {}
    skips = set()
    for row in rows:
        origins = {
            stage for source in view.sources_of.get(row, ()) for stage in reaches.get(source, ())
        }
        reaches[row] = {stage_of[row]} if row in stage_of else origins
        if row in stage_of:
            is_merged = (
                len(view.sources_of.get(row, ())) > 1
                and stages[stage_of[row]].item is not view.rows[row].item
            )
            skips |= {
                (origin, stage_of[row])
                for origin in origins
                if origin < stage_of[row] - 1 + is_merged
            }
    return stages, sorted(skips)
