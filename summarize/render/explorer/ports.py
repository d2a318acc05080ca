"""The shape that an edge has where it leaves a box."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from summarize.records.graph import TensorInfo
from summarize.records.units import shapes_text
from summarize.view import View
from summarize.view.edges import Edge


def port_shapes(view: View, edge: Edge) -> list[str]:
    """The shape at the edge's source, and then at each module around it that may be closed.

    They can differ, because a hidden step may rearrange a tensor before its module returns it.
    The last shape holds for all the modules further out.
    """
    source, target = edge
    made = view.dataflow.nodes[view.edges[edge]].outputs
    taken = {tensor.shape for tensor in view.rows[target].item.inputs}
    carried = [tensor for tensor in made if tensor.shape in taken] or made
    texts = [_text(carried)]
    around_target = _around(view, target)
    for at in _around(view, source):
        if at not in around_target:
            item = view.rows[at].item
            carried = _alike(item.outputs, carried) or (item.is_call and item.outputs) or carried
            texts.append(_text(carried))
    while len(texts) > 1 and texts[-1] == texts[-2]:
        texts.pop()
    return texts


def _around(view: View, at: int) -> list[int]:
    parent = view.rows[at].parent
    return [] if parent is None else [parent, *_around(view, parent)]


def _alike(outputs: Sequence[TensorInfo], carried: Sequence[TensorInfo]) -> list[TensorInfo]:
    """The outputs with a carried tensor's shape, or else its sizes in any order, or its volume."""
    for trait in (tuple, _sizes, prod):
        traits = {trait(tensor.shape) for tensor in carried}
        if found := [tensor for tensor in outputs if trait(tensor.shape) in traits]:
            return found
    return []


def _sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(size for size in shape if size != 1))


def _text(tensors: Sequence[TensorInfo]) -> str:
    return shapes_text(list({tensor.shape: tensor for tensor in tensors}.values()), 2)
