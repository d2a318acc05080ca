"""Where a tensor's elements lie: all that is left of it when the data is taken away."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from operator import mul
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from summarize.engine.tensors import torch_private

Shape = tuple[int, ...]
CPU = torch.device("cpu")
META = torch.device("meta")


class TensorMeta(NamedTuple):
    """`stride` is empty, though `shape` is not, for sparse and nested tensors."""

    shape: Shape
    stride: Shape
    dtype: torch.dtype
    device: torch.device
    offset: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strided(self) -> bool:
        return len(self.stride) == len(self.shape)

    @property
    def is_expanded(self) -> bool:
        return 0 in self.stride and any(not a and b > 1 for a, b in zip(self.stride, self.shape))

    def numel(self) -> int:
        return prod(self.shape)

    def element_bytes(self) -> int:
        """What a dense copy would take."""
        return self.numel() * self.dtype.itemsize

    def span(self) -> int:
        """The number of elements from the first one to the last."""
        shape, stride = self[:2]
        return 0 if 0 in shape else 1 + sum(map(mul, shape, stride)) - sum(stride)

    def storage_bytes(self) -> int:
        return (self.offset + self.span()) * self.dtype.itemsize

    def fresh(self, shape: Sequence[int], dtype: torch.dtype | None = None) -> TensorMeta:
        """A new contiguous tensor on the same device."""
        shape = tuple(shape)
        return TensorMeta(shape, contiguous_strides(shape), dtype or self.dtype, self.device)

    def allocate(self, device: torch.device) -> Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=device)


def meta_of(tensor: Tensor, device: torch.device | None = None) -> TensorMeta:
    device = device or tensor.device
    if tensor.is_nested:
        return TensorMeta(torch_private.padded_shape(tensor), (), tensor.dtype, device)
    if tensor.layout is not torch.strided:
        return TensorMeta(tuple(tensor.shape), (), tensor.dtype, device)
    offset: Any = tensor.storage_offset()
    return TensorMeta(tuple(tensor.shape), tensor.stride(), tensor.dtype, device, offset)


def is_parameter(tensor: Tensor) -> bool:
    kind = type(tensor)  # `isinstance` is slow for Parameter, which has a metaclass
    return kind is nn.Parameter or (kind is not Tensor and isinstance(tensor, nn.Parameter))


def is_ordinary(tensor: Tensor) -> bool:
    """Whether a TensorMeta and a storage say all there is to say about the tensor."""
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        return False
    if torch_private.is_transformed(tensor):
        return False
    return type(tensor) in (Tensor, nn.Parameter) or not torch_private.has_own_dispatch(tensor)


@lru_cache(maxsize=64)
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@lru_cache(maxsize=4096)
def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(strides[::-1])


def strides_in_order(shape: Sequence[int], innermost_first: Sequence[int]) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in innermost_first:
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def may_overlap(a: TensorMeta, b: TensorMeta) -> bool:
    """Whether two views of one storage can have an element in common. Never wrongly false."""
    if a.dtype.itemsize != b.dtype.itemsize or not (a.strided and b.strided):
        return True
    if a.offset + a.span() <= b.offset or b.offset + b.span() <= a.offset:
        return False
    # Column slices interleave, but fall apart once positions are taken modulo the row length.
    for period in {*a.stride, *b.stride} - {0, 1}:
        (a_start, a_stop), (b_start, b_stop) = _residues(a, period), _residues(b, period)
        if max(a_stop, b_stop) <= period and (a_stop <= b_start or b_stop <= a_start):
            return False
    return True


def _residues(meta: TensorMeta, period: int) -> tuple[int, int]:
    start = meta.offset % period
    steps = zip(meta.shape, meta.stride)
    return start, start + 1 + sum((size - 1) * (step % period) for size, step in steps)


def covers(outer: TensorMeta, inner: TensorMeta) -> bool:
    """Whether every element of `inner` surely lies in `outer`."""
    if outer == inner:
        return True
    gapless = outer.span() == outer.numel()
    inside = outer.offset <= inner.offset <= outer.offset + outer.span() - inner.span()
    return gapless and inside
