"""Rules for the commonest views. Later kernels read their strides, even along an axis of one."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from summarize.engine.operators.shapes.rules import axis_of, require, rule
from summarize.engine.tensors.meta import Shape, TensorMeta, contiguous_strides


def _as_strided(
    x: TensorMeta, shape: Sequence[int], stride: Sequence[int], skip: int = 0
) -> TensorMeta:
    return TensorMeta(tuple(shape), tuple(stride), x.dtype, x.device, x.offset + skip)


@rule("alias detach lift_fresh")
def alias(x: TensorMeta) -> TensorMeta:
    return x


@rule("view _unsafe_view")
def view(x: TensorMeta, size: Any) -> TensorMeta | None:
    count = x.numel()
    if type(size) is not tuple or not count or x.stride != contiguous_strides(x.shape):
        return None
    shape = size
    if size.count(-1) == 1 and 0 not in size:
        shape = tuple([count // -prod(size) if n == -1 else n for n in size])
    fits = prod(shape) == count and min(shape, default=1) > 0
    require(fits, "shape {} is invalid for input of size {}", list(size), count)
    return _as_strided(x, shape, contiguous_strides(shape))


@rule("permute")
def permute(x: TensorMeta, dims: Shape) -> TensorMeta:
    rank = x.ndim
    axes = [axis_of(dim, rank) for dim in dims]
    require(len(axes) == len(set(axes)) == rank, "{} is no order of {} dimensions", dims, rank)
    return _as_strided(x, [x.shape[axis] for axis in axes], [x.stride[axis] for axis in axes])


@rule("transpose")
def transpose(x: TensorMeta, first: int, second: int) -> TensorMeta:
    a, b = axis_of(first, x.ndim), axis_of(second, x.ndim)
    if a == b:
        return x
    shape, stride = list(x.shape), list(x.stride)
    shape[a], shape[b], stride[a], stride[b] = shape[b], shape[a], stride[b], stride[a]
    return _as_strided(x, shape, stride)


@rule("t")
def transpose_matrix(x: TensorMeta) -> TensorMeta:
    require(x.ndim <= 2, "t() takes at most 2 dimensions, not {}", x.ndim)
    return _as_strided(x, x.shape[::-1], x.stride[::-1])


@rule("unsqueeze")
def unsqueeze(x: TensorMeta, dim: int) -> TensorMeta:
    axis, shape, stride = axis_of(dim, x.ndim + 1), list(x.shape), list(x.stride)
    stride.insert(axis, shape[axis] * stride[axis] if axis < x.ndim else 1)
    shape.insert(axis, 1)
    return _as_strided(x, shape, stride)


@rule("select")
def select(x: TensorMeta, dim: int, index: int) -> TensorMeta:
    require(x.shape, "cannot index a tensor without dimensions")
    axis, shape, stride = axis_of(dim, x.ndim), list(x.shape), list(x.stride)
    size, step = shape.pop(axis), stride.pop(axis)
    require(-size <= index < size, "index {} is out of range for an axis of size {}", index, size)
    return _as_strided(x, shape, stride, index % size * step)


@rule("slice")
def slice_axis(
    x: TensorMeta, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> TensorMeta:
    require(x.shape and step > 0, "a slice needs a dimension and a positive step")
    axis, shape, stride = axis_of(dim, x.ndim), list(x.shape), list(x.stride)
    kept = range(shape[axis])[start:end:step]
    shape[axis], stride[axis] = len(kept), stride[axis] * step
    return _as_strided(x, shape, stride, kept.start * x.stride[axis])


@rule("expand")
def expand(x: TensorMeta, size: Shape, *, implicit: bool = False) -> TensorMeta | None:
    if len(size) != x.ndim:
        return None
    shape = [own if wanted == -1 else wanted for own, wanted in zip(x.shape, size)]
    if min(shape, default=0) < 0:
        return None
    fits = all(own in (1, new) for own, new in zip(x.shape, shape))
    require(fits, "cannot expand {} to {}", x.shape, size)
    stride = [step if own == new else 0 for own, new, step in zip(x.shape, shape, x.stride)]
    return _as_strided(x, shape, stride)
