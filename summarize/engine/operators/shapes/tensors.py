"""Rules for copying, joining, indexing and reducing tensors."""

from __future__ import annotations

import math
from typing import Any

import torch

from summarize.engine.operators.shapes.creation import like
from summarize.engine.operators.shapes.rules import (
    FLOATS,
    NeedsValues,
    axis_of,
    broadcast,
    image_like,
    is_channels_last,
    require,
    require_room_for,
    rule,
)
from summarize.engine.operators.shapes.views import unsqueeze
from summarize.engine.tensors.meta import Shape, TensorMeta, contiguous_strides

_INDEX_DTYPES = (torch.int64, torch.int32)


@rule("copy_")
def copy_into(x: TensorMeta, source: Any, non_blocking: bool = False) -> TensorMeta | None:
    if type(source) is not TensorMeta or 0 in x.stride:
        return None
    require(
        broadcast([x.shape, source.shape]) == x.shape, "{} does not fit {}", source.shape, x.shape
    )
    return x


@rule("masked_fill")
def masked_fill(x: TensorMeta, mask: TensorMeta, value: Any) -> TensorMeta | None:
    if x.dtype not in FLOATS or (type(value) is TensorMeta and value.shape):
        return None
    require(mask.dtype is torch.bool, "the mask must be boolean, not {}", mask.dtype)
    if type(value) is not TensorMeta and math.isfinite(value):
        require(abs(value) <= torch.finfo(x.dtype).max, "{} overflows {}", value, x.dtype)
    return x.fresh(broadcast([x.shape, mask.shape]))


@rule("masked_fill_")
def masked_fill_in_place(x: TensorMeta, mask: TensorMeta, value: Any) -> TensorMeta | None:
    filled = None if 0 in x.stride else masked_fill(x, mask, value)
    require(not filled or filled.shape == x.shape, "the mask does not fit {}", x.shape)
    return x if filled else None


@rule("repeat")
def repeat(x: TensorMeta, times: Shape) -> TensorMeta | None:
    require(len(times) >= x.ndim, "{} has too few repeats for {}", times, x.shape)
    sizes = (1,) * (len(times) - x.ndim) + x.shape
    usual = min(times, default=0) > 0
    return x.fresh([size * n for size, n in zip(sizes, times)]) if usual else None


@rule("flip")
def flip(x: TensorMeta, dims: Shape) -> TensorMeta | None:
    require(len({axis_of(dim, x.ndim) for dim in dims}) == len(dims), "a dimension is named twice")
    return like(x)


@rule("cat")
def cat(tensors: tuple[TensorMeta, ...], dim: int = 0) -> TensorMeta | None:
    parts = [x for x in tensors if x.shape != (0,)]  # torch skips these, as empty caches rely on
    if not parts:
        return None
    first, dtype = parts[0], tensors[0].dtype
    require(first.shape, "cannot concatenate tensors without dimensions")
    axis = axis_of(dim, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for other in {x.shape for x in parts}:
        fits = len(other) == first.ndim and other[:axis] == before and other[axis + 1 :] == after
        require(fits, "cannot concatenate {} and {} along dimension {}", first.shape, other, dim)
    for x in tensors:
        dtype = dtype if x.dtype is dtype else torch.promote_types(dtype, x.dtype)
    shape = (*before, sum([x.shape[axis] for x in parts]), *after)
    joined = image_like(first, shape, all(map(is_channels_last, tensors)))
    return joined if joined.dtype is dtype else joined._replace(dtype=dtype)


@rule("stack")
def stack(tensors: tuple[TensorMeta, ...], dim: int = 0) -> TensorMeta | None:
    first = tensors[0]
    require(all(x.shape == first.shape for x in tensors), "stack needs tensors of one shape")
    axis = axis_of(dim, first.ndim + 1)
    may_be_channels_last = is_channels_last(first) or is_channels_last(unsqueeze(first, axis))
    if may_be_channels_last or any(x.dtype is not first.dtype for x in tensors):
        return None
    return first.fresh((*first.shape[:axis], len(tensors), *first.shape[axis:]))


@rule("constant_pad_nd")
def pad(x: TensorMeta, widths: Shape, value: Any = 0) -> TensorMeta | None:
    if max(widths, default=0) == 0 == min(widths, default=0) and len(widths) <= 2 * x.ndim:
        return like(x) if len(widths) % 2 == 0 else None
    if min(widths) < 0 or 0 in x.shape:
        return None
    require(len(widths) % 2 == 0 and len(widths) <= 2 * x.ndim, "too many or odd padding widths")
    shape = list(x.shape)
    for index, width in enumerate(widths):
        shape[-1 - index // 2] += width
    padded = image_like(x, shape)
    require_room_for(value, padded)
    return padded


@rule("roll")
def roll(x: TensorMeta, shifts: Shape, dims: Shape = ()) -> TensorMeta | None:
    usual = len(shifts) == len(dims) > 0 and all(-x.ndim <= dim < x.ndim for dim in dims)
    return x.fresh(x.shape) if usual and x.stride == contiguous_strides(x.shape) else None


@rule("embedding")
def embedding(table: TensorMeta, indices: TensorMeta, *settings: Any) -> TensorMeta:
    require(indices.dtype in _INDEX_DTYPES, "indices must be long or int, not {}", indices.dtype)
    require(table.ndim == 2, "an embedding table must have 2 dimensions")
    return table.fresh((*indices.shape, table.shape[1]))


@rule("index")
def index(x: TensorMeta, indices: tuple[TensorMeta | None, ...]) -> TensorMeta | None:
    given = [item for item in indices if item is not None]
    if any(item.dtype in (torch.bool, torch.uint8) for item in given):
        raise NeedsValues
    require(all(item.dtype in _INDEX_DTYPES for item in given), "indices must be long or int")
    require(len(indices) <= x.ndim, "too many indices for {} dimensions", x.ndim)
    plain = all(item.stride == contiguous_strides(item.shape) for item in (x, *given))
    if len(given) < len(indices) or not plain or not x.numel():
        return None
    return x.fresh((*broadcast([item.shape for item in given]), *x.shape[len(given) :]))


@rule("nonzero_static")
def first_nonzeros(x: TensorMeta, *, size: int, fill_value: int = -1) -> TensorMeta:
    require(size >= 0, "cannot find {} elements", size)
    return x.fresh((size, x.ndim), torch.int64)


@rule("sum mean")
def reduce(
    x: TensorMeta, dims: Shape | None = None, keepdim: bool = False, *, dtype: Any = None
) -> TensorMeta | None:
    if (dtype or x.dtype) not in FLOATS:
        return None
    axes = [axis_of(dim, x.ndim) for dim in dims] if dims else range(x.ndim)
    require(len(set(axes)) == len(axes), "a dimension is named twice")
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    kept = sizes if keepdim else [size for axis, size in enumerate(sizes) if axis not in axes]
    return x.fresh(kept, dtype)


@rule("var std")
def variance(
    x: TensorMeta, dims: Shape | None = None, *, correction: Any = None, keepdim: bool = False
) -> TensorMeta | None:
    inexact = x.dtype.is_floating_point or x.dtype.is_complex
    require(inexact, "a variance needs floats, not {}", x.dtype)
    return reduce(x, dims, keepdim)


@rule("var_mean std_mean")
def variance_and_mean(x: TensorMeta, *dims: Any, **options: Any) -> Any:
    result = variance(x, *dims, **options)
    return (result, result) if result else None


@rule("logsumexp")
def log_sum_exp(x: TensorMeta, dims: Shape, keepdim: bool = False) -> TensorMeta | None:
    return reduce(x, dims, keepdim) if dims and x.numel() else None


@rule("_softmax _log_softmax _safe_softmax")
def softmax(x: TensorMeta, dim: int, widen: Any = None) -> TensorMeta | None:
    if widen or not x.numel():
        return None
    require(x.dtype in FLOATS, "softmax needs floats, not {}", x.dtype)
    axis_of(dim, x.ndim)
    return x.fresh(x.shape)
