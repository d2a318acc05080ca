"""Torch functions that the shape-only engine takes over before torch dispatches them.

Without gradients or autocast, the commonest ones need nothing that the dispatcher would add.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from summarize.capture import private
from summarize.capture.ghost import Ghost
from summarize.capture.layout import contiguous_strides
from summarize.capture.ops import Op, describe

aten = torch.ops.aten
Whole = tuple[Op, Any]
_FLEX_ATTENTION = "FlexAttentionHOP"

# Torch would unroll these, one time step after another.
_RECURRENT = {
    torch.lstm: aten.lstm,
    torch.gru: aten.gru,
    torch.rnn_tanh: aten.rnn_tanh,
    torch.rnn_relu: aten.rnn_relu,
}
# Their C++ reads these arguments' memory directly, so no dispatch mode can answer for it.
_READS_SIZES_AT: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys(_RECURRENT, (1,)),
    torch.tensor_split: (1,),
    Tensor.tensor_split: (1,),
    torch.ctc_loss: (2, 3),
    torch.nn.functional.ctc_loss: (2, 3),
}


def is_intercepted(func: Any) -> bool:
    return (
        func in _WHOLE
        or func in _READS_SIZES_AT
        or func is private.pad_packed_sequence
        or type(func).__name__ == _FLEX_ATTENTION
    )


def whole_operator(func: Any, args: Any, kwargs: Any) -> Whole | None:
    """An operator and its arguments, to apply instead of `func` if nothing is lost by that."""
    if torch.is_grad_enabled() or private.any_autocast_enabled():
        return None
    if type(func).__name__ == _FLEX_ATTENTION:
        return describe(func), args[:3]
    return _WHOLE[func](*args, **kwargs) if func in _WHOLE else None


def _linear(*args: Any, **kwargs: Any) -> Whole | None:
    """Torch makes four operators of it. On other input it also copies, which the peak needs."""
    if kwargs or type(args[0]) is not Ghost or type(args[1]) is not Ghost:
        return None
    x, weight = args[0].track.layout, args[1].track.layout
    usual = weight.ndim == 2 and x.shape and x.stride == contiguous_strides(x.shape)
    return (describe(aten.linear.default), args) if usual else None


def _batch_norm(x: Any, mean: Any, variance: Any, *rest: Any, **options: Any) -> Whole | None:
    if rest or options.get("training", False) or mean is None or variance is None or x.dim() < 2:
        return None
    affine = options.get("weight"), options.get("bias")
    return describe(aten.batch_norm.default), (
        x,
        *affine,
        mean,
        variance,
        False,
        0.1,
        options.get("eps", 1e-5),
        False,
    )


def _conv2d(*args: Any, **kwargs: Any) -> Whole | None:
    if kwargs or len(args) != 7 or not all(type(value) is tuple for value in args[3:6]):
        return None
    return (
        (describe(aten.convolution.default), (*args[:6], False, (0, 0), args[6]))
        if args[0].dim() == 4 and not args[0].dtype.is_complex
        else None
    )


def _activation(name: str, x: Any, inplace: bool = False) -> Whole | None:
    return describe(getattr(aten, name + "_" * inplace).default), (x,)


def _recurrent(func: Any, *args: Any, **kwargs: Any) -> Whole | None:
    if kwargs:
        return None
    sequence, state = args[:2]
    if isinstance(state, Tensor) and not state.is_floating_point():
        return describe(_RECURRENT[func].data), args
    if func is torch.lstm and _runs_layer_by_layer(sequence, *state):
        return None
    return describe(_RECURRENT[func].input), args


def unrolled_bytes(op: Op, args: Any) -> int:
    """The most that torch's loop over the time steps would hold at once, its result included."""
    if "num_layers" not in op.arguments:
        return 0
    x, is_packed = args[0], op.arguments[1] == "batch_sizes"
    state, weights, _, layers, _, _, two_way, *batch_first = args[1 + is_packed :]
    gates, width = weights[0].shape[0], (state[0] if op.name == "lstm" else state).shape[-1]
    # All steps' gates, their results and those joined; and what the first direction left.
    direction = gates + 2 * width + two_way * (gates + width)
    per_row = max(direction, 4 * width * two_way) + (layers > 1) * width * (1 + two_way)
    if any(batch_first) and len(x) > 1:  # the transposed input is copied, and its bias added apart
        per_row = max(per_row, gates + max(gates, x.shape[-1]) + two_way * width)
    return int(per_row * x.numel() // max(x.shape[-1], 1) * x.element_size())


def _runs_layer_by_layer(sequence: Tensor, hidden: Tensor, cell: Tensor) -> bool:
    fused = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    plain = sequence.is_cpu and sequence.dtype is torch.float32 and hidden.shape == cell.shape
    return bool(fused and plain)


_WHOLE: dict[Any, Callable[..., Whole | None]] = {
    torch.nn.functional.linear: _linear,
    torch.nn.functional.conv2d: _conv2d,
    torch.nn.functional.relu: partial(_activation, "relu"),
    torch.nn.functional.silu: partial(_activation, "silu"),
    torch.nn.functional.batch_norm: _batch_norm,
    **{func: partial(_recurrent, func) for func in _RECURRENT},
}


def call_with_real_sizes(func: Any, args: Any, kwargs: Any) -> Any:
    if func is private.pad_packed_sequence:
        return _pad_packed(*args, **kwargs)
    positions = _READS_SIZES_AT.get(func, ())
    args = [
        value.real_value()
        if at in positions and type(value) is Ghost and not value.is_floating_point()
        else value
        for at, value in enumerate(args)
    ]
    return func(*args, **kwargs)


def _pad_packed(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, filler: float, total: int
) -> tuple[Tensor, Tensor]:
    """Torch's own writes the lengths straight to memory, which a shape-only tensor lacks."""
    sizes = batch_sizes.tolist()
    steps, batch = max(total, len(sizes)), sizes[0]
    present = torch.arange(batch) < torch.tensor(sizes + [0] * (steps - len(sizes)))[:, None]
    padded = data.new_full((steps, batch, *data.shape[1:]), filler)
    padded[present] = data
    return padded.transpose(0, 1) if batch_first else padded, present.sum(0)
