"""Multiply-accumulates of each operator, as pure functions of shapes."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from summarize.engine.operators.free import is_free
from summarize.engine.operators.schema import Op, flatten
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import TensorMeta

Formula = Callable[[Any, list[TensorMeta]], int | None]
_FORMULAS: dict[str, Formula] = {}
_USER_FORMULAS: dict[str, Callable[..., int]] = {}


def register_macs(operator: Any, formula: Callable[..., int] | None = None) -> Any:
    """Count the MACs of an operator of your own. Without `formula`, this is a decorator.

    `operator` is a `torch.library.custom_op`, an entry of `torch.ops`, or a name such as
    `"mylib::scan"`. The formula gets the operator's arguments, with an object that has `.shape`
    and `.dtype` in place of each tensor, and returns an int.
    """
    name = operator if isinstance(operator, str) else torch_private.qualified_name(operator)
    if not name:
        raise TypeError(
            f"{operator!r} is not a torch operator: pass a torch.library.custom_op, "
            "an entry of torch.ops, or a name such as 'mylib::scan'"
        )

    def register(function: Callable[..., int]) -> Callable[..., int]:
        _USER_FORMULAS[name if "::" in name else f"aten::{name}"] = function
        return function

    return register if formula is None else register(formula)


def has_formulas_for_torch() -> bool:
    """Whether the user has a formula of their own for one of torch's operators."""
    return bool(_USER_FORMULAS) and any(name.startswith("aten::") for name in _USER_FORMULAS)


def count_macs(op: Op, args: Any, kwargs: Any, outputs: list[TensorMeta]) -> int | None:
    """The MACs of a call, or None if we have no formula for the operator or these operands."""
    name = op.qualified_name
    if name in _USER_FORMULAS:
        return int(_USER_FORMULAS[name](*args, **kwargs))
    formula = _FORMULAS.get(name.removeprefix("aten::").removesuffix("_"))
    if formula is None:
        return 0 if is_free(op) else None
    return formula(args, outputs) if all(x.strided for x in flatten(args, TensorMeta)) else None


def _counts(names: str) -> Callable[[Formula], Formula]:
    """Register a function as the formula of these operators, whose names are split at spaces."""

    def register(formula: Formula) -> Formula:
        _FORMULAS.update(dict.fromkeys(names.split(), formula))
        return formula

    return register


@_counts("mm bmm mv dot vdot _int_mm _scaled_mm")
def _product(args: Any, outputs: list[TensorMeta]) -> int:
    left, right = args[:2]
    return int(left.numel() * (right.shape[-1] if right.ndim > 1 else 1))


@_counts("addmm baddbmm addbmm addmv _addmm_activation")
def _product_and_sum(args: Any, outputs: list[TensorMeta]) -> int | None:
    return _product(args[1:], outputs)


@_counts("addr")
def _outer_product(args: Any, outputs: list[TensorMeta]) -> int:
    return outputs[0].numel()


@_counts("linear matmul quantized::matmul _weight_int8pack_mm _weight_int4pack_mm")
@_counts("quantized::linear quantized::linear_relu quantized::linear_dynamic")
@_counts("quantized::linear_relu_dynamic quantized::linear_dynamic_fp16")
def _linear(args: Any, outputs: list[TensorMeta]) -> int:
    return int(outputs[0].numel() * args[0].shape[-1])


@_counts("_grouped_mm _scaled_grouped_mm transformers::grouped_mm_fallback")
def _grouped_product(args: Any, outputs: list[TensorMeta]) -> int:
    left, right = args[:2]
    if left.ndim == 3 and right.ndim == 2:  # each column of `right` meets one group's matrix
        return int(left.shape[1] * right.numel())
    return int(left.numel() * right.shape[-1])


@_counts("_trilinear")
def _bilinear(args: Any, outputs: list[TensorMeta]) -> int:
    return int(args[0].shape[0] * args[1].numel())


@_counts("convolution _convolution convolution_overrideable")
def _convolution(args: Any, outputs: list[TensorMeta]) -> int:
    source, weight, transposed = args[0], args[1], args[6]
    return int((source if transposed else outputs[0]).numel() * prod(weight.shape[1:]))


@_counts("convolution_backward")
def _convolution_backward(args: Any, outputs: list[TensorMeta]) -> int:
    (gradient, source, weight), transposed, wanted = args[:3], args[7], args[10]
    once = (source if transposed else gradient).numel() * prod(weight.shape[1:])
    return int(once * sum(wanted[:2]))


@_counts("torchvision::deform_conv2d")
def _deformable_convolution(args: Any, outputs: list[TensorMeta]) -> int:
    return int(outputs[0].numel() * prod(args[1].shape[1:]))


@_counts("conv_tbc")
def _time_major_convolution(args: Any, outputs: list[TensorMeta]) -> int:
    return int(outputs[0].numel() * prod(args[1].shape[:2]))


@_counts(" ".join(f"quantized::conv{n}d{end}" for n in "123" for end in ("", "_relu", "_dynamic")))
def _packed_convolution(args: Any, outputs: list[TensorMeta]) -> int:
    return outputs[0].numel() * prod(torch_private.unpack_weights(args[1])[0].shape[1:])


@_counts("_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu")
@_counts("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
@_counts("_scaled_dot_product_attention_math_for_mps higher::flex_attention")
def _attention(args: Any, outputs: list[TensorMeta]) -> int:
    query, key, value = args[:3]
    return int(prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


@_counts("_scaled_dot_product_flash_attention_for_cpu_backward")
@_counts("_scaled_dot_product_flash_attention_backward")
@_counts("_scaled_dot_product_efficient_attention_backward")
def _attention_backward(args: Any, outputs: list[TensorMeta]) -> int:
    """Two gradients for each of the two products. Recomputing the scores is not counted."""
    return 2 * (_attention(args[1:], outputs) or 0)


@_counts("_native_multi_head_attention")
def _fused_attention_layer(args: Any, outputs: list[TensorMeta]) -> int:
    query, key, value, width = args[:4]
    projections = (2 * query.numel() + key.numel() + value.numel()) * width
    return int(projections + 2 * query.numel() * key.shape[-2])


@_counts("_transformer_encoder_layer_fwd")
def _fused_encoder_layer(args: Any, outputs: list[TensorMeta]) -> int:
    tokens = args[0]
    return _rows_times_matrices(tokens, args[1:18]) + 2 * int(tokens.numel() * tokens.shape[-2])


@_counts("lstm gru rnn_tanh rnn_relu mkldnn_rnn_layer _cudnn_rnn")
def _recurrent(args: Any, outputs: list[TensorMeta]) -> int:
    lists = [item for item in args[1:4] if type(item) is tuple and flatten(item, TensorMeta)]
    weights = lists[-1] if lists else args[1:3]
    return _rows_times_matrices(args[0], weights)


@_counts("quantized_lstm quantized_gru")
def _packed_recurrent(args: Any, outputs: list[TensorMeta]) -> int:
    weights = [w for w in torch_private.unpack_weights(list(args[2:4])) if w.dim() == 2]
    return int(prod(args[0].shape[:-1]) * sum(weight.numel() for weight in weights))


@_counts("_thnn_fused_lstm_cell _thnn_fused_gru_cell")
def _gates_only(args: Any, outputs: list[TensorMeta]) -> int:
    return 0


def _rows_times_matrices(rows: TensorMeta, weights: object) -> int:
    """The MACs of multiplying every row by each matrix among the weights."""
    matrices = [weight for weight in flatten(weights, TensorMeta) if weight.ndim == 2]
    return prod(rows.shape[:-1]) * sum(matrix.numel() for matrix in matrices)
