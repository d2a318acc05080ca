"""Rules for making and filling tensors."""

from __future__ import annotations

import math
from typing import Any

import torch

from summarize.engine.operators.shapes.rules import (
    FLOATS,
    image_like,
    is_dense,
    require,
    require_room_for,
    require_writable,
    rule,
    strides_following,
)
from summarize.engine.tensors.meta import CPU, Shape, TensorMeta, contiguous_strides


def _is_plain(options: dict[str, Any]) -> bool:
    dtype = options.get("dtype")
    quantized = dtype is not None and str(dtype).startswith("torch.q")
    return options.get("layout") in (None, torch.strided) and not quantized


@rule("empty zeros ones")
def new(size: Shape, **options: Any) -> TensorMeta | None:
    is_contiguous = options.get("memory_format") in (None, torch.contiguous_format)
    if not (is_contiguous and _is_plain(options)):
        return None
    require(min(size, default=0) >= 0, "cannot make a tensor of size {}", list(size))
    dtype = options.get("dtype") or torch.get_default_dtype()
    return TensorMeta(size, contiguous_strides(size), dtype, options.get("device") or CPU)


def _with_defaults(options: dict[str, Any], dtype: torch.dtype, device: torch.device) -> Any:
    return {
        **options,
        "dtype": options.get("dtype") or dtype,
        "device": options.get("device") or device,
    }


def _drawn_at_random(result: TensorMeta | None) -> TensorMeta | None:
    if result is not None:
        inexact = result.dtype.is_floating_point or result.dtype.is_complex
        require(inexact, "cannot draw these random numbers as {}", result.dtype)
    return result


@rule("rand randn")
def new_random(size: Shape, **options: Any) -> TensorMeta | None:
    return _drawn_at_random(new(size, **options))


@rule("eye")
def identity(rows: int, columns: int | None = None, **options: Any) -> TensorMeta | None:
    return new((rows, rows if columns is None else columns), **options)


@rule("linspace")
def evenly_spaced(start: Any, stop: Any, steps: int, **options: Any) -> TensorMeta | None:
    usual = {type(start), type(stop)} <= {int, float} and options.get("dtype") in (None, *FLOATS)
    return new((steps,), **options) if usual else None


@rule("randint")
def new_integers(*arguments: Any, generator: Any = None, **options: Any) -> TensorMeta | None:
    *bounds, size = arguments
    low, high = (0, *bounds)[-2:]
    require(low < high, "the range from {} to {} is empty", low, high)
    usual = options.get("dtype") in (None, torch.int64)
    return new(size, **_with_defaults(options, torch.int64, CPU)) if usual else None


def _filled(result: TensorMeta | None, *value: Any) -> TensorMeta | None:
    if result is not None and value:
        require_room_for(value[0], result)
    return result


@rule("full")
def full(size: Shape, value: Any, **options: Any) -> TensorMeta | None:
    dtype = {bool: torch.bool, int: torch.int64, float: torch.get_default_dtype()}.get(type(value))
    return _filled(new(size, **_with_defaults(options, dtype, CPU)), value) if dtype else None


@rule("scalar_tensor")
def scalar(value: Any, **options: Any) -> TensorMeta | None:
    return new((), **options)


@rule("new_empty new_zeros new_ones new_full")
def new_from_tensor(x: TensorMeta, size: Shape, *value: Any, **options: Any) -> TensorMeta | None:
    return _filled(new(size, **_with_defaults(options, x.dtype, x.device)), *value)


@rule("arange")
def arange(*bounds: Any, **options: Any) -> TensorMeta | None:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    kinds = set(map(type, bounds))
    dtype = options.get("dtype") or (torch.int64 if kinds == {int} else torch.get_default_dtype())
    require(not dtype.is_complex and dtype is not torch.bool, "cannot count in {}", dtype)
    if kinds - {int, float} or (float in kinds and dtype not in FLOATS):
        return None
    require(all(map(math.isfinite, bounds)), "cannot count from {} to {}", start, stop)
    require(
        step and (stop - start) * step >= 0, "cannot count from {} to {} by {}", start, stop, step
    )
    count = math.ceil((stop - start) / step)
    return new((count,), **_with_defaults(options, dtype, CPU))


@rule("clone _to_copy empty_like zeros_like ones_like full_like")
def like(x: TensorMeta, *value: Any, **options: Any) -> TensorMeta | None:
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
    return _filled(TensorMeta(x.shape, strides, dtype, device), *value)


@rule("rand_like randn_like")
def random_like(x: TensorMeta, **options: Any) -> TensorMeta | None:
    return _drawn_at_random(like(x, **options))


@rule("fill_ zero_")
def overwrite(x: TensorMeta, *value: Any) -> TensorMeta | None:
    if value and type(value[0]) is TensorMeta and value[0].shape:
        return None
    return _filled(x, *value)


@rule("bernoulli_")
def draw_bernoulli(x: TensorMeta, chance: Any = 0.5, *, generator: Any = None) -> TensorMeta | None:
    if x.dtype not in FLOATS or type(chance) is TensorMeta:
        return None
    require(0 <= chance <= 1, "{} is no probability", chance)
    require_writable(x)
    return x


@rule("uniform_")
def draw_uniform(x: TensorMeta, low: float = 0, high: float = 1, *, generator: Any = None) -> Any:
    require(low <= high, "the range from {} to {} is empty", low, high)
    require_writable(x)
    if x.dtype in FLOATS:
        require(max(-low, high, high - low) <= torch.finfo(x.dtype).max, "{} overflows", x.dtype)
    return _drawn_at_random(x)


@rule("normal_")
def draw_normal(x: TensorMeta, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
    require(std >= 0, "a standard deviation cannot be {}", std)
    require_writable(x)
    return _drawn_at_random(x)
