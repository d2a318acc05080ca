"""Rules for making, copying, joining, indexing and reducing tensors."""

from __future__ import annotations

import math
from typing import Any

import torch

from summarize.capture.layout import CPU, Layout, Shape, contiguous_strides
from summarize.capture.shapes.rules import (
    FLOATS,
    NeedsValues,
    axis_of,
    broadcast,
    image_like,
    is_channels_last,
    is_dense,
    require,
    rule,
    strides_following,
)

_INDEX_DTYPES = (torch.int64, torch.int32)


def _is_plain(options: dict[str, Any]) -> bool:
    dtype = options.get("dtype")
    quantized = dtype is not None and str(dtype).startswith("torch.q")
    return options.get("layout") in (None, torch.strided) and not quantized


@rule("empty zeros ones rand randn")
def new(size: Shape, **options: Any) -> Layout | None:
    if not _is_plain(options) or options.get("memory_format") not in (
        None,
        torch.contiguous_format,
    ):
        return None
    require(min(size, default=0) >= 0, "cannot make a tensor of size {}", list(size))
    dtype = options.get("dtype") or torch.get_default_dtype()
    return Layout(size, contiguous_strides(size), dtype, options.get("device") or CPU)


def _with_defaults(options: dict[str, Any], dtype: torch.dtype, device: torch.device) -> Any:
    return {
        **options,
        "dtype": options.get("dtype") or dtype,
        "device": options.get("device") or device,
    }


@rule("full")
def full(size: Shape, value: Any, **options: Any) -> Layout | None:
    dtype = {bool: torch.bool, int: torch.int64, float: torch.get_default_dtype()}.get(type(value))
    return new(size, **_with_defaults(options, dtype, CPU)) if dtype else None


@rule("scalar_tensor")
def scalar(value: Any, **options: Any) -> Layout | None:
    return new((), **options)


@rule("new_empty new_zeros new_ones new_full")
def new_beside(x: Layout, size: Shape, *value: Any, **options: Any) -> Layout | None:
    return new(size, **_with_defaults(options, x.dtype, x.device))


@rule("arange")
def arange(*bounds: Any, **options: Any) -> Layout | None:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if any(type(bound) is not int for bound in bounds) or options.get("dtype") is torch.bool:
        return None
    require(
        step and (stop - start) * step >= 0, "cannot count from {} to {} by {}", start, stop, step
    )
    count = math.ceil((stop - start) / step)
    return new((count,), **_with_defaults(options, torch.int64, CPU))


@rule("clone _to_copy empty_like zeros_like ones_like full_like rand_like randn_like")
def like(x: Layout, *value: Any, **options: Any) -> Layout | None:
    if not _is_plain(options):
        return None
    memory_format = options.get("memory_format") or torch.preserve_format
    if memory_format == torch.preserve_format:
        strides = x.stride if is_dense(x) else strides_following(x.shape, [x])
    elif memory_format == torch.contiguous_format:
        strides = contiguous_strides(x.shape)
    else:
        rank = 4 if memory_format == torch.channels_last else 5
        require(x.ndim == rank, "{} needs {} dimensions", memory_format, rank)
        strides = image_like(x, x.shape, channels_last=True).stride
    dtype, device = options.get("dtype") or x.dtype, options.get("device") or x.device
    return Layout(x.shape, strides, dtype, device)


@rule("fill_ zero_")
def overwrite(x: Layout, *value: Any) -> Layout | None:
    return None if value and type(value[0]) is Layout and value[0].shape else x


@rule("bernoulli_ uniform_ normal_")
def randomize(x: Layout, *settings: Any, generator: Any = None) -> Layout | None:
    return x if x.dtype in FLOATS and Layout not in map(type, settings) else None


@rule("copy_")
def copy_into(x: Layout, source: Any, non_blocking: bool = False) -> Layout | None:
    if type(source) is not Layout or 0 in x.stride:
        return None
    require(
        broadcast([x.shape, source.shape]) == x.shape, "{} does not fit {}", source.shape, x.shape
    )
    return x


@rule("masked_fill")
def masked_fill(x: Layout, mask: Layout, value: Any) -> Layout | None:
    if x.dtype not in FLOATS or (type(value) is Layout and value.shape):
        return None
    require(mask.dtype is torch.bool, "the mask must be boolean, not {}", mask.dtype)
    if type(value) is not Layout and math.isfinite(value):
        require(abs(value) <= torch.finfo(x.dtype).max, "{} overflows {}", value, x.dtype)
    return x.fresh(broadcast([x.shape, mask.shape]))


@rule("cat")
def cat(tensors: tuple[Layout, ...], dim: int = 0) -> Layout | None:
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
def stack(tensors: tuple[Layout, ...], dim: int = 0) -> Layout | None:
    first = tensors[0]
    require(all(x.shape == first.shape for x in tensors), "stack needs tensors of one shape")
    axis = axis_of(dim, first.ndim + 1)
    if any(x.stride != contiguous_strides(x.shape) or x.dtype is not first.dtype for x in tensors):
        return None
    return first.fresh((*first.shape[:axis], len(tensors), *first.shape[axis:]))


@rule("constant_pad_nd")
def pad(x: Layout, widths: Shape, value: Any = 0) -> Layout | None:
    if max(widths, default=0) == 0 == min(widths, default=0) and len(widths) <= 2 * x.ndim:
        return like(x) if len(widths) % 2 == 0 else None
    if min(widths) < 0 or 0 in x.shape:
        return None
    require(len(widths) % 2 == 0 and len(widths) <= 2 * x.ndim, "too many or odd padding widths")
    shape = list(x.shape)
    for index, width in enumerate(widths):
        shape[-1 - index // 2] += width
    return image_like(x, shape)


@rule("roll")
def roll(x: Layout, shifts: Shape, dims: Shape = ()) -> Layout | None:
    usual = len(shifts) == len(dims) > 0 and all(-x.ndim <= dim < x.ndim for dim in dims)
    return x.fresh(x.shape) if usual and x.stride == contiguous_strides(x.shape) else None


@rule("embedding")
def embedding(table: Layout, indices: Layout, *settings: Any) -> Layout:
    require(indices.dtype in _INDEX_DTYPES, "indices must be long or int, not {}", indices.dtype)
    require(table.ndim == 2, "an embedding table must have 2 dimensions")
    return table.fresh((*indices.shape, table.shape[1]))


@rule("index")
def index(x: Layout, indices: tuple[Layout | None, ...]) -> Layout | None:
    given = [item for item in indices if item is not None]
    if any(item.dtype in (torch.bool, torch.uint8) for item in given):
        raise NeedsValues
    require(all(item.dtype in _INDEX_DTYPES for item in given), "indices must be long or int")
    require(len(indices) <= x.ndim, "too many indices for {} dimensions", x.ndim)
    plain = all(item.stride == contiguous_strides(item.shape) for item in (x, *given))
    if len(given) < len(indices) or not plain or not x.numel():
        return None
    return x.fresh((*broadcast([item.shape for item in given]), *x.shape[len(given) :]))


@rule("sum mean")
def reduce(
    x: Layout, dims: Shape | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Layout | None:
    if (dtype or x.dtype) not in FLOATS:
        return None
    axes = [axis_of(dim, x.ndim) for dim in dims] if dims else range(x.ndim)
    require(len(set(axes)) == len(axes), "a dimension is named twice")
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    kept = sizes if keepdim else [size for axis, size in enumerate(sizes) if axis not in axes]
    return x.fresh(kept, dtype)


@rule("_softmax _log_softmax _safe_softmax")
def softmax(x: Layout, dim: int, widen: Any = None) -> Layout | None:
    if widen or not x.numel():
        return None
    require(x.dtype in FLOATS, "softmax needs floats, not {}", x.dtype)
    axis_of(dim, x.ndim)
    return x.fresh(x.shape)
