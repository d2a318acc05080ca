"""Torch functions that the shape-only engine takes over before torch breaks them up."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from summarize.capture import private
from summarize.capture.ghost import Ghost
from summarize.capture.ops import Op, describe

aten = torch.ops.aten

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
    private.pad_packed_sequence: (1,),
    torch.tensor_split: (1,),
    Tensor.tensor_split: (1,),
    torch.ctc_loss: (2, 3),
    torch.nn.functional.ctc_loss: (2, 3),
}


def is_intercepted(func: Any) -> bool:
    return func in _READS_SIZES_AT or _is_flex_attention(func)


def _is_flex_attention(func: Any) -> bool:
    return type(func).__name__ == "FlexAttentionHOP"


def whole_operator(func: Any, args: Any, kwargs: Any) -> Op | None:
    """The operator to apply in one piece instead of `func`, if nothing would be lost."""
    if kwargs or torch.is_grad_enabled() or private.any_autocast_enabled():
        return None
    if func not in _RECURRENT:
        return describe(func) if _is_flex_attention(func) else None
    sequence, state = args[:2]
    if isinstance(state, Tensor) and not state.is_floating_point():
        return describe(_RECURRENT[func].data)
    if func is torch.lstm and _runs_layer_by_layer(sequence, *state):
        return None
    return describe(_RECURRENT[func].input)


def _runs_layer_by_layer(sequence: Tensor, hidden: Tensor, cell: Tensor) -> bool:
    fused = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    plain = sequence.is_cpu and sequence.dtype is torch.float32 and hidden.shape == cell.shape
    return bool(fused and plain)


def with_real_sizes(func: Any, args: Any) -> list[Any]:
    positions = _READS_SIZES_AT.get(func, ())
    return [
        value.real_value()
        if at in positions and type(value) is Ghost and not value.is_floating_point()
        else value
        for at, value in enumerate(args)
    ]
