"""What an operator returns, from the shapes, strides and dtypes of its arguments alone.

Our own rules, which register themselves on import, cover the common operators. Torch's C++ answers
for its structured ones. The meta kernels come last, because they are slow, import dynamo and accept
some things that real kernels refuse. If one of them refuses, the real kernel decides.
That is always the CPU's: an assert that fails on a GPU ruins the user's context there.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from summarize.engine.operators.schema import Op, flatten, map_metas
from summarize.engine.operators.seeded import PrivateRandom
from summarize.engine.operators.shapes import creation, layers, resampling, tensors, views  # noqa: F401
from summarize.engine.operators.shapes.pointwise import is_pointwise, pointwise
from summarize.engine.operators.shapes.rules import RULES, NeedsValues, Refused
from summarize.engine.operators.shapes.structured import allocate_results
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import CPU, META, TensorMeta, is_ordinary, meta_of
from summarize.records import symptoms
from summarize.records.unsupported import NeedsRealRun

__all__ = ["NeedsValues", "apply_own_rule", "infer", "metas_of_result"]

_MAX_REAL_BYTES = 1 << 30  # the most that we allocate to ask a real kernel
_QUICK_REAL_BYTES = 1 << 16  # on less than this, a real kernel takes no time to speak of


def infer(op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
    """The operator's result with a `TensorMeta` for each tensor. Raises as the kernel would."""
    if op.namespace == "higher" and op.name not in RULES:
        raise NeedsRealRun(f"it uses `{op.name}`")
    if torch.ScriptObject in map(type, args):
        raise NeedsRealRun(f"`{op.name}` keeps its weights in packed form")
    if op.namespace == "aten" and op.writes and not op.returns:
        return None
    try:
        result = apply_own_rule(op, args, kwargs)
        if result is not None:
            return result
    except Refused as refusal:
        return _ask_real_kernel(op, args, kwargs, refusal)
    if "data_dependent_output" in op.tags:
        raise NeedsValues
    try:
        result = _run_on(META, op, args, kwargs)
    except NeedsRealRun:
        raise
    except Exception as refusal:
        no_kernel = symptoms.mentions_meta_device(refusal) or (
            type(refusal) is NotImplementedError and not symptoms.refuses_dtypes(refusal)
        )
        if op.depends_on_values or op.namespace != "aten" or no_kernel:
            raise NeedsValues from None
        return _ask_real_kernel(op, args, kwargs, refusal)
    # An operator that makes much from little, such as `repeat`, has no cheap miniature.
    if _bytes_of(result) < _QUICK_REAL_BYTES + 2 * _bytes_of(args):
        _confirm_dtypes(op, args, kwargs)
    if op.name == "native_batch_norm_backward":  # its meta kernel ignores `output_mask`
        return tuple(meta if is_wanted else None for meta, is_wanted in zip(result, args[-1]))
    return result


def _bytes_of(values: Any) -> int:
    return sum(x.storage_bytes() for x in flatten(values, TensorMeta))


def _confirm_dtypes(op: Op, args: Any, kwargs: dict[str, Any]) -> None:
    """Ask the real kernel in miniature, because meta kernels overlook integer and mixed dtypes."""
    operands = flatten(args, TensorMeta)
    if op.namespace != "aten" or op.is_view or "backward" in op.name or not operands:
        return
    if len({x.dtype for x in operands}) == 1 and operands[0].dtype.is_floating_point:
        return
    if _bytes_of(args) >= _QUICK_REAL_BYTES:
        args = map_metas(args, lambda x: x.fresh([min(size, 2) for size in x.shape]))
    try:
        _run_on(CPU, op, args, kwargs)
    except Exception as error:  # zeros or sizes may be wrong for it in other ways
        if symptoms.refuses_dtypes(error):
            raise


def apply_own_rule(op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result by our own rule, or None if we have none for the operator or these arguments."""
    if op.writes not in ((), (0,)) or op.namespace not in ("aten", "higher"):
        return None
    rule = RULES.get(op.name)
    if rule is not None:
        return rule(*args, **kwargs)
    return pointwise(op, args, kwargs) if is_pointwise(op) else None


def _ask_real_kernel(op: Op, args: Any, kwargs: dict[str, Any], refusal: Exception) -> Any:
    """Let the CPU's kernel decide on a call that was refused. If it cannot, raise the refusal."""
    operands = flatten([args, list(kwargs.values())], TensorMeta)
    if not operands or _bytes_of(operands) > _MAX_REAL_BYTES:
        raise refusal
    try:
        return _run_on(CPU, op, args, kwargs)
    except Exception as error:
        lacks_cpu_kernel = operands[0].device != CPU and type(error) is NotImplementedError
        raise (refusal if lacks_cpu_kernel else error) from None


@cache
def _huge_meta_tensor(dtype: torch.dtype) -> Tensor:
    """A meta tensor with room for any view, since a slice's storage is longer than the slice."""
    with torch.inference_mode(False):
        return torch.empty(1 << 56, dtype=dtype, device=META)


def _run_on(device: torch.device, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the operator on new tensors on this device, and describe its result."""
    operands = flatten(args, TensorMeta)
    result_device = kwargs.get("device") or (operands[0].device if operands else CPU)
    is_view = op.is_view or (
        "inplace_view" in op.tags and not op.name.startswith(("resize", "set"))
    )

    def to_tensor(meta: TensorMeta) -> Tensor:
        if device is not META:
            # Indices must be valid. Other memory is best left untouched, as a refusal leaves it.
            make = torch.empty if meta.dtype.is_floating_point else torch.zeros
            flat = make(meta.offset + meta.span(), dtype=meta.dtype, device=device)
        elif is_view:
            flat = _huge_meta_tensor(meta.dtype)
        else:
            return meta.allocate(META)
        return flat.as_strided(meta.shape, meta.stride, meta.offset)

    with torch_private.plain_torch():
        args, kwargs = map_metas((args, kwargs), to_tensor)
        if "device" in op.arguments[len(args) :]:
            kwargs = {**kwargs, "device": device}
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if device is not META:
            result = PrivateRandom().run(op, args, kwargs)
        elif (result := allocate_results(op, args, kwargs)) is None:
            result = op.func(*args, **kwargs)
        return metas_of_result(op, result, result_device)


def metas_of_result(op: Op, result: Any, device: torch.device | None = None) -> Any:
    """A real result, with a `TensorMeta` in place of each tensor."""
    if isinstance(result, (tuple, list)):
        return type(result)(metas_of_result(op, item, device) for item in result)
    if not isinstance(result, Tensor):
        return result
    if not is_ordinary(result):
        raise NeedsRealRun(f"`{op.name}` makes a sparse, quantized or other special tensor")
    return meta_of(result, device)
