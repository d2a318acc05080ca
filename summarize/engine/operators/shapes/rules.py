"""The registry of shape rules, and the checks and stride calculations that they share.

A rule takes an operator's arguments, with a `TensorMeta` for each tensor, and returns its result in
the same form. It returns None to leave the case to torch's meta kernel, and raises `Refused` if the
real kernel would raise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import (
    CPU,
    Shape,
    TensorMeta,
    contiguous_strides,
    strides_in_order,
)

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Refused(RuntimeError):
    """A rule expects the real kernel to refuse these arguments."""


class Unsure(Refused):
    """Only the real kernel knows whether it accepts these arguments."""


class NeedsValues(Exception):
    """The shape of the result depends on the values of the arguments."""


def rule(names: str) -> Callable[[Rule], Rule]:
    """Register a function as the rule of these operators, whose names are split at spaces."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def require(condition: object, complaint: str, *details: object) -> None:
    if not condition:
        raise Refused(complaint.format(*details))


def require_same_dtype(first: TensorMeta, *others: TensorMeta | None) -> None:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise Refused(f"expected operands of one dtype, got {first.dtype} and {other.dtype}")


def require_room_for(value: Any, x: TensorMeta) -> None:
    """Refuse a fill value that overflows `x`. Torch is more lenient if it has one element."""
    if type(value) in (int, float, complex) and value not in (0, 1):
        with torch_private.plain_torch():
            try:
                torch.empty(min(x.numel(), 2), dtype=x.dtype, device=CPU).fill_(value)
            except RuntimeError as error:
                raise Refused(str(error)) from None


def require_writable(x: TensorMeta) -> None:
    require(not x.is_expanded, "cannot write to an expanded tensor")


def axis_of(dim: int, ndim: int) -> int:
    rank = ndim or 1
    require(-rank <= dim < rank, "dimension {} is out of range for {} dimensions", dim, ndim)
    return dim % rank


def per_axis(values: Sequence[int], count: int) -> Sequence[int]:
    if len(values) == count:
        return values
    require(len(values) == 1, "expected 1 or {} values, got {}", count, len(values))
    return [values[0]] * count


def window_count(size: int, window: int, step: int, pad: int, gap: int, ceil: bool = False) -> int:
    """How many places a sliding window takes along one axis. Below one if it does not fit."""
    room = size + 2 * pad - gap * (window - 1) - 1
    if not ceil:
        return room // step + 1
    count = (room + step - 1) // step + 1
    # A last window that would start in the padding is dropped.
    return count - 1 if (count - 1) * step >= size + pad else count


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            rank = max(len(shape), len(result))
            pairs = list(
                zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - len(result)) + result)
            )
            require(all(a == b or 1 in (a, b) for a, b in pairs), "{} and {} differ", result, shape)
            result = tuple([b if a == 1 else a for a, b in pairs])
    return result


def is_dense(x: TensorMeta) -> bool:
    """Whether the elements fill a block of memory, in any order of axes."""
    expected = 1
    for step, size in sorted(zip(x.stride, x.shape)):
        if size != 1:
            if step != expected:
                return False
            expected *= size
    return True


def _channels_last_order(ndim: int) -> list[int]:
    return [1, *range(ndim - 1, 1, -1), 0]


def is_channels_last(x: TensorMeta) -> bool:
    """Whether kernels take the tensor for channels-last. Doubtful cases count as contiguous."""
    shape, stride = x.shape, x.stride
    if len(shape) not in (4, 5) or not 0 < stride[1] <= stride[-1]:
        return False
    least = stride[1]
    for axis in _channels_last_order(len(shape)):
        if shape[axis] == 0 or stride[axis] < least or (axis == 0 and least == stride[1]):
            return False
        least = stride[axis] * shape[axis]
    return True


def has_strides_of(x: TensorMeta, other: TensorMeta) -> bool:
    """Whether the strides are equal, except along axes of size one."""
    return x.stride == other.stride or all(
        a == b or size == 1 for a, b, size in zip(x.stride, other.stride, x.shape)
    )


def image_like(
    x: TensorMeta, shape: Sequence[int], channels_last: bool | None = None
) -> TensorMeta:
    """A new tensor in the memory format of `x`, unless `channels_last` says which."""
    if channels_last is None:
        channels_last = is_channels_last(x)
    if channels_last:
        strides = strides_in_order(shape, _channels_last_order(len(shape)))
        return TensorMeta(tuple(shape), strides, x.dtype, x.device)
    return x.fresh(shape)


def strides_following(shape: Shape, operands: Sequence[TensorMeta]) -> Shape:
    """Dense strides whose axes are ordered as in the operands, the first of which decides."""
    ndim, plain = len(shape), contiguous_strides(shape)
    if all(x.stride == plain or not x.shape for x in operands):
        return plain
    tables = []
    for x in operands:
        lead = ndim - x.ndim
        own = [
            0 if size == 1 != full else s for size, s, full in zip(x.shape, x.stride, shape[lead:])
        ]
        tables.append([0] * lead + own)

    def belongs_outside(a: int, b: int) -> bool | None:
        for steps in tables:
            if steps[a] and steps[b]:
                if steps[a] != steps[b]:
                    return steps[a] > steps[b]
                if shape[a] > shape[b]:
                    return True
        return None

    order = list(range(ndim - 1, -1, -1))
    for start in range(1, ndim):
        moving = start
        for earlier in range(start - 1, -1, -1):
            verdict = belongs_outside(order[earlier], order[moving])
            if verdict:
                order[earlier], order[moving] = order[moving], order[earlier]
                moving = earlier
            elif verdict is False:
                break
    return strides_in_order(shape, order)
