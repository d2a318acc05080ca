"""Describes the values of a real tensor, by a few statistics and a small picture."""

from __future__ import annotations

import base64
import math

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.parameter import is_lazy

from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import is_ordinary
from summarize.records.graph import Stats, Thumbnail

_BINS = 12
_CHUNK = 1 << 18  # stays in the cache for all its passes, and bounds the temporaries
_HISTOGRAM_SAMPLE = 1 << 13
_MAPS, _MAP_SIDE, _KERNELS = 4, 16, 16


def statistics(tensor: Tensor) -> Stats | None:
    """A tensor's statistics. They are exact, but a large tensor's histogram is of a sample."""
    if not is_ordinary(tensor) or tensor.is_meta or not tensor.numel():
        return None
    tensor = tensor.detach()
    memory_order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
    flat = tensor.permute(memory_order).reshape(-1)
    count = nans = infs = zeros = 0
    low, high, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for chunk in map(_as_float, flat.split(_CHUNK)):
        least, most = map(float, chunk.aminmax())
        zeros += chunk.numel() - int(chunk.bool().count_nonzero())
        if not (math.isfinite(least) and math.isfinite(most)):
            nans += int(chunk.isnan().sum())
            infs += int(chunk.isinf().sum())
            chunk = chunk[chunk.isfinite()]
            if not chunk.numel():
                continue
            least, most = map(float, chunk.aminmax())
        if max(-least, most) > 1e15:
            chunk = chunk.cpu().double()  # MPS has no float64
        size, centre = chunk.numel(), float(chunk.mean())
        centred = chunk - centre
        shift = centre - mean
        squares += float(centred.square_().sum()) + shift * shift * count * size / (count + size)
        mean += shift * size / (count + size)
        count += size
        low, high = min(low, least), max(high, most)
    share = zeros / flat.numel()
    # The picture is of the first channels of the first example.
    picture = _thumbnail(tensor[0, :_MAPS]) if _has_images(tensor) else None
    if not count:
        return Stats(None, None, None, None, share, nans, infs, (), picture)
    std = math.sqrt(squares / (count - 1)) if count > 1 else 0.0
    return Stats(low, high, mean, std, share, nans, infs, _histogram(flat, low, high), picture)


def is_finite(tensor: Tensor) -> bool:
    """False if the tensor is known to hold a NaN or an infinity."""
    with torch_private.plain_torch():
        if is_lazy(tensor) or tensor.is_meta:
            return True
        if not is_ordinary(tensor) or tensor.itemsize < 2:  # float8 has no sum
            return True
        # A sum is quick, and finite unless an element is not, or it overflows.
        return bool(tensor.detach().sum().isfinite() or tensor.isfinite().all())


def _as_float(values: Tensor) -> Tensor:
    values = values.abs() if values.is_complex() else values
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def _histogram(flat: Tensor, low: float, high: float) -> tuple[int, ...]:
    # An odd step, so that the sample does not keep to one column of power-of-two rows.
    sample = _as_float(flat[:: flat.numel() // _HISTOGRAM_SAMPLE | 1]).cpu().double()
    sample = sample[sample.isfinite()]
    places = (sample / 2 - low / 2) / ((high / 2 - low / 2) or 1) * _BINS
    return tuple(places.long().clamp(0, _BINS - 1).bincount(minlength=_BINS).tolist())


def _has_images(tensor: Tensor) -> bool:
    return tensor.dim() == 4 and min(tensor.shape[2:]) >= 2 and tensor.numel() > 0


def kernels(weight: Tensor) -> Thumbnail | None:
    """A picture of the first filters of a convolution, on their first input channel."""
    if not (_has_images(weight) and is_ordinary(weight)):
        return None
    return _thumbnail(weight.detach()[:_KERNELS, 0])


def _thumbnail(maps: Tensor) -> Thumbnail:
    height, width = (min(size, _MAP_SIDE) for size in maps.shape[1:])
    # On the CPU, as MPS pools only sizes that divide.
    small = functional.adaptive_avg_pool2d(_as_float(maps).cpu(), (height, width)).double()
    finite = small.isfinite()
    low, high = map(float, small[finite].aminmax()) if finite.any() else (0.0, 0.0)
    grey = ((small - low) / ((high - low) or 1) * 254).round().where(finite, 255)
    pixels = bytes(grey.to(torch.uint8).flatten().tolist())
    return Thumbnail(len(maps), height, width, base64.b64encode(pixels).decode())
