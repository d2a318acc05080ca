"""Rules for the operators that resize an image: pooling, upsampling and padding."""

from __future__ import annotations

from typing import Any

import torch

from summarize.engine.operators.shapes.rules import (
    FLOATS,
    image_like,
    per_axis,
    require,
    require_same_dtype,
    rule,
    window_count,
)
from summarize.engine.tensors.meta import Shape, TensorMeta


def _pooled(
    x: TensorMeta, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> TensorMeta | None:
    if x.dtype not in FLOATS or not x.numel():
        return None
    require(x.ndim in (3, 4), "expected 3 or 4 dimensions, got {}", x.ndim)
    settings = [per_axis(values, 2) for values in (kernel, stride or kernel, padding, dilation)]
    sizes = []
    for size, window, step, pad, gap in zip(x.shape[-2:], *settings):
        require(min(window, step, gap) > 0 and 0 <= pad <= window // 2, "bad pooling settings")
        sizes.append(window_count(size, window, step, pad, gap, ceil_mode))
    require(min(sizes) > 0, "an input of {} is too small for a window of {}", x.shape, kernel)
    return image_like(x, (*x.shape[:-2], *sizes))


@rule("max_pool2d_with_indices")
def max_pool(
    x: TensorMeta,
    kernel: Shape,
    stride: Shape = (),
    padding: Shape = (0,),
    dilation: Shape = (1,),
    ceil_mode: bool = False,
) -> Any:
    values = _pooled(x, kernel, stride, padding, dilation, ceil_mode)
    return (values, values._replace(dtype=torch.int64)) if values else None


@rule("avg_pool2d")
def average_pool(
    x: TensorMeta,
    kernel: Shape,
    stride: Shape = (),
    padding: Shape = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> TensorMeta | None:
    require(divisor != 0, "the divisor must not be zero")
    return _pooled(x, kernel, stride, padding, (1,), ceil_mode)


@rule("_adaptive_avg_pool2d")
def adaptive_pool(x: TensorMeta, size: Shape) -> TensorMeta | None:
    usual = x.dtype in FLOATS and x.ndim in (3, 4) and x.numel() and len(size) == 2
    return image_like(x, (*x.shape[:-2], *size)) if usual and min(size) > 0 else None


@rule("upsample_nearest2d upsample_bilinear2d upsample_bicubic2d")
def upsample(x: TensorMeta, size: Shape, *settings: Any) -> TensorMeta | None:
    return adaptive_pool(x, size) if x.ndim == 4 else None


@rule("grid_sampler_2d")
def sample_grid(x: TensorMeta, grid: TensorMeta, *settings: Any) -> TensorMeta | None:
    if x.dtype not in FLOATS[:2] or 0 in x.shape:
        return None
    fits = x.ndim == grid.ndim == 4 and (grid.shape[0], grid.shape[3]) == (x.shape[0], 2)
    require(fits, "a grid of {} does not suit an input of {}", grid.shape, x.shape)
    require_same_dtype(x, grid)
    return x.fresh((*x.shape[:2], *grid.shape[1:3]))


@rule("im2col")
def unfold(x: TensorMeta, kernel: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Any:
    settings = kernel, stride, padding, dilation
    if x.dtype not in FLOATS or x.ndim != 4 or 0 in x.shape or set(map(len, settings)) != {2}:
        return None
    require(min(kernel + dilation + stride) > 0 and min(padding) >= 0, "bad window settings")
    rows, columns = map(window_count, x.shape[2:], *settings)
    require(
        min(rows, columns) > 0, "an input of {} is too small for a window of {}", x.shape, kernel
    )
    return x.fresh((x.shape[0], x.shape[1] * kernel[0] * kernel[1], rows * columns))


@rule("reflection_pad2d")
def reflection_pad(x: TensorMeta, widths: Shape) -> TensorMeta | None:
    if x.dtype not in FLOATS or x.ndim != 4 or 0 in x.shape or len(widths) != 4 or min(widths) < 0:
        return None
    (left, right, top, bottom), (height, width) = widths, x.shape[2:]
    fits = max(left, right) < width and max(top, bottom) < height
    require(fits, "padding of {} is too wide to mirror {}", widths, x.shape)
    return image_like(x, (*x.shape[:2], top + height + bottom, left + width + right))
