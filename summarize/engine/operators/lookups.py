"""Indices that are out of range, which no shape can show."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from summarize.engine.operators.schema import Op

LOOKUPS = frozenset({"embedding", "index", "index_select", "gather"})


def check_indices(op: Op, args: Any, indices: Iterable[Tensor | None]) -> None:
    """Raises IndexError. `indices` has each index tensor of the lookup, or None to skip one."""
    shape = args[0].shape
    if op.name == "index":
        axes = [axis for axis, index in enumerate(args[1]) if index is not None]
    else:
        axes = [0 if op.name == "embedding" else args[1]]
    for axis, tensor in zip(axes, indices) if shape else ():
        if tensor is not None and not (tensor.is_signed() and not tensor.is_floating_point()):
            return  # a mask may span several axes, and a wrong dtype has an error of its own
        if tensor is not None and tensor.numel():
            # An expanded index would be copied out in full.
            distinct = tensor[tuple(slice(None) if step else 0 for step in tensor.stride())]
            low, high = map(int, distinct.aminmax())
            if high >= shape[axis] or low < (-shape[axis] if op.name == "index" else 0):
                index = high if high >= shape[axis] else low
                raise IndexError(f"index {index} is out of range for an axis of size {shape[axis]}")
