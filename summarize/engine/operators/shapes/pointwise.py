"""One rule for all element-wise operators."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch

from summarize.engine.operators.schema import Op
from summarize.engine.operators.shapes.rules import (
    Refused,
    broadcast,
    require,
    require_writable,
    strides_following,
)
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import CPU, TensorMeta

# Element-wise, though some releases of torch do not tag them so.
_UNTAGGED = {"celu", "elu", "floor_divide", "gelu", "hardsigmoid", "hardswish", "hardtanh"}
_UNTAGGED |= {"leaky_relu", "mish", "rsub", "silu", "softplus", "threshold", "_prelu_kernel"}
_UNTAGGED |= {"gelu_backward", "silu_backward", "threshold_backward", "hardtanh_backward"}


@lru_cache(maxsize=4096)
def is_pointwise(op: Op) -> bool:
    return len(op.returns) == 1 and (
        op.family in _UNTAGGED
        or ("pointwise" in op.tags and "data_dependent_output" not in op.tags)
    )


def pointwise(op: Op, args: Any, kwargs: dict[str, Any]) -> TensorMeta | None:
    operands = [value for value in args if type(value) is TensorMeta]
    if not operands or (kwargs and not {TensorMeta, tuple}.isdisjoint(map(type, kwargs.values()))):
        return None
    shape = broadcast([x.shape for x in operands])
    samples = tuple([(x.dtype, bool(x.shape)) if type(x) is TensorMeta else x for x in args])
    dtype = _result_dtype(op, torch.get_default_dtype(), tuple(kwargs.items()), *samples)
    if op.writes:
        target = operands[0]
        require(shape == target.shape, "a result of {} does not fit in {}", shape, target.shape)
        require_writable(target)
        return target
    device = next((x.device for x in operands if x.shape or x.device != CPU), CPU)
    if op.name == "rsub":  # it is `sub` with the operands exchanged
        operands.reverse()
    return TensorMeta(shape, strides_following(shape, operands), dtype, device)


@lru_cache(maxsize=4096, typed=True)
def _result_dtype(op: Op, default: torch.dtype, kwargs: Any, *samples: Any) -> torch.dtype:
    """Ask the real kernel, on one element. It knows promotion and its own refusals best.

    In `samples`, each tensor is its dtype and whether it has axes. `default` only keys the cache.
    """
    with torch_private.plain_torch():
        args = [_one_element(*x) if type(x) is tuple else x for x in samples]
        try:
            dtype: torch.dtype = op.func(*args, **dict(kwargs)).dtype
        except (RuntimeError, TypeError) as error:
            raise Refused(str(error)) from None
    return dtype


def _one_element(dtype: torch.dtype, has_axes: bool) -> torch.Tensor:
    return torch.ones((1,) if has_axes else (), dtype=dtype, device=CPU)
