"""Rules for the operators behind layers: products, convolutions, norms and attention."""

from __future__ import annotations

from typing import Any

import torch

from summarize.engine.operators.schema import flatten
from summarize.engine.operators.shapes.creation import like
from summarize.engine.operators.shapes.rules import (
    FLOATS,
    Unsure,
    broadcast,
    has_strides_of,
    image_like,
    is_channels_last,
    per_axis,
    require,
    require_same_dtype,
    rule,
    window_count,
)
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import Shape, TensorMeta, strides_in_order

_HALVES = (torch.bfloat16, torch.float16)


@rule("mm")
def matrix_product(
    left: TensorMeta, right: TensorMeta, *dtype: Any, rank: int = 2
) -> TensorMeta | None:
    if dtype:
        return None
    require(left.ndim == right.ndim == rank, "both operands must have {} dimensions", rank)
    fits = left.shape[-1] == right.shape[-2] and left.shape[:-2] == right.shape[:-2]
    require(fits, "shapes {} and {} cannot be multiplied", left.shape, right.shape)
    require_same_dtype(left, right)
    require(left.dtype is not torch.bool, "cannot multiply boolean matrices")
    return left.fresh((*left.shape[:-1], right.shape[-1]))


@rule("mv")
def product_with_vector(matrix: TensorMeta, vector: TensorMeta) -> TensorMeta | None:
    fits = matrix.ndim == 2 and matrix.shape[1:] == vector.shape
    require(fits, "shapes {} and {} cannot be multiplied", matrix.shape, vector.shape)
    require_same_dtype(matrix, vector)
    return matrix.fresh(matrix.shape[:1]) if matrix.dtype in FLOATS else None


@rule("dot")
def inner_product(left: TensorMeta, right: TensorMeta) -> TensorMeta | None:
    fits = left.ndim == 1 and left.shape == right.shape
    require(fits, "shapes {} and {} cannot be multiplied", left.shape, right.shape)
    require_same_dtype(left, right)
    return left.fresh(()) if left.dtype in FLOATS else None


@rule("bmm")
def batched_product(left: TensorMeta, right: TensorMeta, *dtype: Any) -> TensorMeta | None:
    return matrix_product(left, right, *dtype, rank=3)


def _with_bias(bias: TensorMeta, product: TensorMeta | None) -> TensorMeta | None:
    if product is not None:
        require_same_dtype(product, bias)
        require(broadcast([product.shape, bias.shape]) == product.shape, "the bias does not fit")
    return product


@rule("addmm")
def product_and_bias(bias: TensorMeta, *operands: Any, **scales: Any) -> TensorMeta | None:
    return _with_bias(bias, matrix_product(*operands))


@rule("linear")
def linear(x: TensorMeta, weight: TensorMeta, bias: TensorMeta | None = None) -> TensorMeta | None:
    require(
        x.shape[-1] == weight.shape[1], "expected {} features, got {}", weight.shape[1], x.shape[-1]
    )
    require_same_dtype(x, weight)
    require(x.dtype is not torch.bool, "cannot multiply boolean matrices")
    product = x.fresh((*x.shape[:-1], weight.shape[0]))
    return _with_bias(bias, product) if bias else product


@rule("baddbmm")
def batched_product_and_bias(bias: TensorMeta, *operands: Any, **scales: Any) -> TensorMeta | None:
    return _with_bias(bias, batched_product(*operands))


@rule("_grouped_mm")
def grouped_product(
    left: TensorMeta,
    right: TensorMeta,
    offs: TensorMeta | None = None,
    bias: Any = None,
    out_dtype: Any = None,
) -> TensorMeta | None:
    if (left.ndim, right.ndim) not in ((2, 3), (2, 2), (3, 2), (3, 3)) or bias is not None:
        return None
    require_same_dtype(left, right)
    fits = left.shape[-1] == right.shape[-2] or left.ndim == right.ndim == 2  # offsets cut both
    require(fits, "cannot multiply {} and {}", left.shape, right.shape)
    require((offs is None) == (left.ndim == right.ndim == 3), "offsets go with 2-d operands")
    groups = () if left.ndim != right.ndim else (offs or left).shape[:1]
    # Each row starts on a 16-byte boundary.
    columns, unit = right.shape[-1], 16 // left.dtype.itemsize
    padded = left.fresh((*groups, left.shape[-2], -(-columns // unit) * unit), out_dtype)
    return padded._replace(shape=(*padded.shape[:-1], columns))


@rule("convolution")
def convolution(
    x: TensorMeta,
    weight: TensorMeta,
    bias: TensorMeta | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> TensorMeta | None:
    require(
        x.ndim == weight.ndim > 2, "an input of {} does not suit weights {}", x.shape, weight.shape
    )
    require_same_dtype(x, weight)
    if bias is not None and bias.dtype is not x.dtype:
        raise Unsure(f"the bias is {bias.dtype}, but the input is {x.dtype}")
    if x.dtype not in FLOATS or 0 in x.shape or 0 in weight.shape:
        return None
    wanted, made = weight.shape[1] * groups, weight.shape[0]
    require(groups > 0 and made % groups == 0, "{} filters do not make {} groups", made, groups)
    wanted, made = (made, wanted) if transposed else (wanted, made)
    require(x.shape[1] == wanted, "expected {} channels, but the input has {}", wanted, x.shape[1])
    require(bias is None or bias.shape == (made,), "the bias must have {} elements", made)
    settings = [
        per_axis(values, x.ndim - 2) for values in (stride, padding, dilation, output_padding)
    ]
    sizes = []
    for size, kernel, step, pad, gap, extra in zip(x.shape[2:], weight.shape[2:], *settings):
        require(step > 0 and gap > 0 and pad >= 0, "stride, dilation or padding is out of range")
        if transposed:
            require(extra < max(step, gap), "output padding must be below stride or dilation")
            sizes.append((size - 1) * step - 2 * pad + gap * (kernel - 1) + 1 + extra)
        else:
            sizes.append(window_count(size, kernel, step, pad, gap))
    if transposed and min(sizes) == 0:
        return None  # some releases of torch allow it
    require(
        min(sizes) > 0, "an input of {} is too small for a kernel {}", x.shape, weight.shape[2:]
    )
    output = x.fresh((x.shape[0], made, *sizes))
    if x.ndim == 3:  # it is made contiguous, and runs as a 2-d one of height 1
        x = _with_height(x if has_strides_of(x, x.fresh(x.shape)) else x.fresh(x.shape))
        weight = _with_height(weight)
    if not (is_channels_last(x) or is_channels_last(weight)):
        return output
    doubtful = x.dtype is torch.float64 or x.shape[2:] == (1, 1)
    if output.ndim != 4 or (doubtful and (transposed or groups > 1)):
        return None  # the format depends on the backend that torch picks
    return image_like(output, output.shape, channels_last=True)


def _with_height(x: TensorMeta) -> TensorMeta:
    (batch, channels, length), (outer, middle, inner) = x.shape, x.stride
    return x._replace(
        shape=(batch, channels, 1, length), stride=(outer, middle, length * inner, inner)
    )


def _statistics_dtype(x: TensorMeta, *given: TensorMeta | None) -> torch.dtype:
    """The dtype of a norm's statistics and parameters. A 16-bit input may have float32 ones."""
    require(x.dtype in FLOATS, "cannot normalize {}", x.dtype)
    present = [item for item in given if item is not None]
    if present and x.dtype in _HALVES and present[0].dtype is torch.float32:
        require_same_dtype(*present)
        return torch.float32
    require_same_dtype(x, *present)
    return x.dtype


@rule("native_batch_norm")
def batch_norm(x: TensorMeta, *rest: Any) -> Any:
    *per_channel, training, _momentum, _eps = rest
    if x.ndim < 2 or 0 in x.shape or not (training or all(per_channel[2:])):
        return None
    statistics = x.fresh((x.shape[1] if training else 0,), _statistics_dtype(x, *per_channel))
    output = x.fresh(x.shape)
    if not has_strides_of(x, output):
        is_dense = x.ndim in (4, 5) and has_strides_of(x, image_like(x, x.shape, True))
        output = image_like(x, x.shape, channels_last=is_dense or is_channels_last(x))
    return output, statistics, statistics


@rule("batch_norm")
def batch_norm_in_eval(x: TensorMeta, *rest: Any) -> TensorMeta | None:
    for given in filter(None, rest[:4]):
        channels = given.numel()
        require(channels == x.shape[1], "expected {} channels, got {}", channels, x.shape[1])
    results = batch_norm(x, *rest[:7])
    return results[0] if results else None


@rule("native_layer_norm")
def layer_norm(x: TensorMeta, shape: Shape, weight: Any, bias: Any, eps: float) -> Any:
    fits = shape and all(item is None or item.shape == shape for item in (weight, bias))
    require(
        fits and x.shape[-len(shape) :] == shape, "an input of {} must end in {}", x.shape, shape
    )
    kept = (*x.shape[: -len(shape)], *[1] * len(shape))
    statistics = x.fresh(kept, _statistics_dtype(x, weight, bias))
    return x.fresh(x.shape), statistics, statistics


@rule("native_group_norm")
def group_norm(x: TensorMeta, weight: Any, bias: Any, *sizes: Any) -> Any:
    batch, channels, _positions, groups, _eps = sizes
    fits = all(item is None or item.shape == (channels,) for item in (weight, bias))
    require(fits and channels % groups == 0, "{} channels do not suit the norm", channels)
    statistics = x.fresh((batch, groups), _statistics_dtype(x, weight, bias))
    return image_like(x, x.shape), statistics, statistics


@rule("_weight_norm_interface")
def weight_norm(direction: TensorMeta, length: TensorMeta, dim: int = 0) -> Any:
    if direction.dtype not in FLOATS[:2] or dim != 0 or length.shape[:1] != direction.shape[:1]:
        return None
    require_same_dtype(direction, length)
    return direction.fresh(direction.shape), length.fresh(length.shape)


@rule("log_sigmoid_forward")
def log_sigmoid(x: TensorMeta) -> Any:
    require(x.dtype in FLOATS, "a sigmoid needs floats, not {}", x.dtype)
    return x.fresh(x.shape), x.fresh(x.shape)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: TensorMeta, key: TensorMeta, value: TensorMeta, *settings: Any, **options: Any
) -> Any:
    require_same_dtype(query, key, value)
    require(query.dtype in FLOATS, "attention needs floats, not {}", query.dtype)
    require(query.shape[-1] == key.shape[-1] == value.shape[-1], "head sizes differ")
    batch, heads, length, _ = query.shape
    if mask := options.get("attn_mask"):
        scores = (batch, heads, length, key.shape[-2])
        require(broadcast([scores, mask.shape]) == scores, "the mask does not fit {}", scores)
    logsumexp = query.shape[:3]
    dtype = torch.float32 if query.dtype in _HALVES else query.dtype
    return like(query), TensorMeta(
        logsumexp, strides_in_order(logsumexp, (1, 2, 0)), dtype, query.device
    )


@rule("flex_attention")
def flex_attention(query: TensorMeta, key: TensorMeta, value: TensorMeta, *settings: Any) -> Any:
    logsumexp = query.fresh(query.shape[:3], torch.float32)
    output = query.fresh((*query.shape[:3], value.shape[-1]))
    return output, *[logsumexp] * torch_private.flex_attention_statistics()


@rule("lstm gru rnn_tanh rnn_relu")
def recurrent(x: TensorMeta, *rest: Any) -> Any:
    if type(rest[0]) is TensorMeta and not rest[0].dtype.is_floating_point:
        rest = rest[1:]  # the batch sizes of a packed sequence
    state, weights, _has_bias, _layers, _dropout, _training, two_way, *batch_first = rest
    states = flatten(state, TensorMeta)
    require_same_dtype(x, *states, *weights)
    require(x.shape[-1] == weights[0].shape[1], "expected {} input features", weights[0].shape[1])
    require(x.numel(), "the sequence is empty")
    shape = (*x.shape[:-1], states[0].shape[-1] * (2 if two_way else 1))
    output = x.fresh(shape)
    if any(batch_first):  # a transposed view of a time-major result
        output = output._replace(stride=strides_in_order(shape, (2, 0, 1)))
    return output, *(x.fresh(item.shape) for item in states)


@rule("mkldnn_rnn_layer")
def lstm_layer(x: TensorMeta, *rest: Any) -> Any:
    hidden, cell = rest[4:6]
    require_same_dtype(x, *rest[:2])
    length, batch, features = x.shape
    width = hidden.shape[-1]
    # oneDNN keeps gates, states and their gradients for backward. Its exact padding is its own.
    gates = length * batch * 5 * width
    states = (length + 1) * batch * (8 * max(features, width) + 2 * width)
    nbytes = (gates + states) * x.dtype.itemsize if torch.is_grad_enabled() else 0
    workspace = x.fresh((nbytes,), torch.uint8)
    return x.fresh((length, batch, width)), x.fresh(hidden.shape), x.fresh(cell.shape), workspace
