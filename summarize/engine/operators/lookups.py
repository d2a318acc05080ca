"""Checks the indices of embeddings and other lookups. Shapes cannot show one out of range."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from summarize.engine.operators.schema import Op

LOOKUPS = frozenset({"embedding", "index", "index_select", "gather"})


def check_indices(op: Op, args: Any, indices: Iterable[Tensor | None]) -> None:
    """Raise IndexError if an index is out of range. A None in `indices` skips that tensor."""
    shape = args[0].shape
    if not shape:
        return
    if op.name == "index":
        axes = [axis for axis, index in enumerate(args[1]) if index is not None]
    else:
        axes = [0 if op.name == "embedding" else args[1]]
    for axis, tensor in zip(axes, indices):
        if tensor is None:
            continue
        if not tensor.is_signed() or tensor.is_floating_point():
            return  # a mask may span several axes, and a wrong dtype has an error of its own
        if tensor.numel():
            # An expanded index would be copied out in full.
            distinct = tensor[tuple(slice(None) if step else 0 for step in tensor.stride())]
            low, high = map(int, distinct.aminmax())
            if high >= shape[axis] or low < (-shape[axis] if op.name == "index" else 0):
                index = high if high >= shape[axis] else low
                raise IndexError(f"index {index} is out of range for an axis of size {shape[axis]}")
