"""The plain, shape-only model that a packed, sharded or offloaded one stands for."""

from __future__ import annotations

import enum
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from summarize.capture.references import ATOMS, is_the_users
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.weight_formats import (
    PLAIN_FORMAT,
    SHARDING_AND_OFFLOADING,
    StoredWeight,
    WeightFormat,
    WeightFormats,
)

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_OFFLOADER, _BEFORE_OFFLOADING = "_hf_hook", "_old_forward"


class Unpacker:
    """Gives a twin weights of their logical shapes, and takes away what would fetch or decode them.

    A real run needs the real things, so for that it changes nothing. A library's packed layer is
    known to be a plain one. The user's own may be anything, so it runs as written while trusted.
    """

    def __init__(self, dispatch_mode: RecordingMode, *, trusts_users_layers: bool) -> None:
        self.weight_formats = WeightFormats()
        self.is_sharded = self.is_offloaded = False
        self.decoded: dict[int, str] = {}  # what the twins with a plain `forward` stand for, by id
        self.undecoded: list[nn.Module] = []  # the twins of the user's own layers of codes
        self._dispatch_mode = dispatch_mode if isinstance(dispatch_mode, ShapeMode) else None
        self._trusts_users_layers = trusts_users_layers
        self._has_met_any = False  # module that is not plain
        self.shape_tensors: dict[StoredWeight, Tensor] = {}
        self._precisions: list[tuple[nn.Module, torch.dtype]] = []  # of the wrappers that are open

    def tensor(self, tensor: Tensor) -> Tensor | None:
        packed = self.weight_formats.of_tensor(tensor)
        return (
            self._shape_tensor(packed)
            if packed and not packed.coded and self._dispatch_mode
            else None
        )

    def attribute_values(self, module: nn.Module) -> dict[str, Any]:
        """The attributes that the module's twin is to have copies of."""
        state, weight_format = vars(module), self.weight_formats.of(module)
        is_placers = type(module).__module__.startswith(SHARDING_AND_OFFLOADING)
        if weight_format is PLAIN_FORMAT and _OFFLOADER not in state and not is_placers:
            return state
        self._has_met_any = True
        self.is_sharded |= any(weight.sharded for weight in weight_format.weights.values())
        self.is_offloaded |= bool(getattr(state.get(_OFFLOADER), "offload", False))
        if self._dispatch_mode is None:
            return state
        if is_placers and (precision := _mixed_precision(module)):
            self._precisions.append((module, precision))
        weight_format = self._unpacked(module)
        state = {name: value for name, value in state.items() if name not in weight_format.holders}
        if state.pop(_OFFLOADER, None) is not None:
            self._dispatch_mode.on_cpu = True  # nothing is left to move tensors between devices
            state["forward"] = state.pop(_BEFORE_OFFLOADING, None) or state["forward"]
            if getattr(state["forward"], "__func__", None) is type(module).forward:
                del state["forward"]
        for table in (torch_private.PARAMETERS, torch_private.BUFFERS):
            state[table] = {k: v for k, v in state[table].items() if k not in weight_format.holders}
        if weight_format.stands_for or _wrapped_by_placer(module):
            return {
                name: value
                for name, value in state.items()
                if name in _OF_EVERY_MODULE
                or type(value) in ATOMS
                or isinstance(value, (enum.Enum, nn.Module))
            }
        return state

    def complete(self, module: nn.Module, twin: nn.Module) -> None:
        """Put the plain weights and `forward` into a twin, whose children are complete."""
        if self._dispatch_mode is None:
            return
        state = vars(twin)
        for hooks in filter(None, map(state.get, torch_private.HOOK_TABLES)):
            for key in [key for key, hook in hooks.items() if _is_a_placers(hook)]:
                del hooks[key]
        if not self._has_met_any:
            return
        weight_format = self._unpacked(module)
        if weight_format.weights:
            shape_tensors = {
                name: self._shape_tensor(packed) for name, packed in weight_format.weights.items()
            }
            state[torch_private.PARAMETERS] = shape_tensors | state[torch_private.PARAMETERS]
        elif self.weight_formats.of(module).stands_for:
            self.undecoded.append(twin)
        if weight_format.stands_for:
            self.decoded[id(twin)] = weight_format.stands_for
            state["forward"] = _plain_forward(self._dispatch_mode, twin, weight_format)
        elif inner := _wrapped_by_placer(twin):
            state["forward"] = inner[0].__call__
        elif self.decoded.get(id(state[torch_private.CHILDREN].get("experts"))) == "experts":
            state["forward"] = partial(_routed, twin)
        if self._precisions and self._precisions[-1][0] is module:
            state["forward"] = partial(_casting, self._precisions.pop()[1], twin.forward)

    def _unpacked(self, module: nn.Module) -> WeightFormat:
        """As much of the packing as the twin is to lose. Codes stay if their `forward` does."""
        weight_format = self.weight_formats.of(module)
        if weight_format is PLAIN_FORMAT or not any(
            weight.coded for weight in weight_format.weights.values()
        ):
            return weight_format
        is_trusted = self._trusts_users_layers and is_the_users(type(module).forward.__module__)
        return weight_format if weight_format.stands_for and not is_trusted else PLAIN_FORMAT

    def _shape_tensor(self, packed: StoredWeight) -> Tensor:
        assert self._dispatch_mode is not None
        if packed not in self.shape_tensors:
            is_cast = self._precisions and packed.like.is_floating_point()
            dtype = self._precisions[-1][1] if is_cast else packed.like.dtype
            self.shape_tensors[packed] = self._dispatch_mode.absent_weight(packed, dtype)
        return self.shape_tensors[packed]


def _mixed_precision(module: Any) -> torch.dtype | None:
    """The dtype that FSDP casts a module's weights and inputs to."""
    is_second = hasattr(type(module), "_get_fsdp_state")
    policy = (
        module._get_fsdp_state()._mp_policy if is_second else vars(module).get("mixed_precision")
    )
    return getattr(policy, "param_dtype", None)


def _casting(dtype: torch.dtype, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = torch_private.map_instances(
        Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, (args, kwargs)
    )
    return forward(*args, **kwargs)


def _plain_forward(dispatch_mode: ShapeMode, twin: nn.Module, weight_format: WeightFormat) -> Any:
    if weight_format.stands_for == "experts":
        return partial(_experts, dispatch_mode, twin)
    plain = _embedding if isinstance(twin, nn.Embedding) else _linear
    weight = getattr(twin, next(iter(weight_format.weights)))
    return lambda *args, **kwargs: plain(dispatch_mode, twin, weight, [*args, *kwargs.values()][0])


def _wrapped_by_placer(module: nn.Module) -> list[nn.Module]:
    """The model inside a wrapper such as FSDP's or DeepSpeed's engine, if this is one."""
    kind = type(module)
    if not kind.__module__.startswith(
        SHARDING_AND_OFFLOADING
    ) or not kind.forward.__module__.startswith(SHARDING_AND_OFFLOADING):
        return []
    wrapped = ("module", "_fsdp_wrapped_module")
    return [child for name, child in torch_private.children_of(module) if name in wrapped]


def _is_a_placers(hook: Any) -> bool:
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(
        SHARDING_AND_OFFLOADING
    )


def _linear(dispatch_mode: ShapeMode, layer: Any, weight: Tensor, x: Tensor) -> Tensor:
    # Autocast would otherwise keep a copy of the decoded weight.
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    bias = getattr(layer, "bias", None)
    bias = bias.to(dtype) if isinstance(bias, Tensor) else None
    return functional.linear(x, dispatch_mode.decoded(weight, dtype), bias)


def _embedding(dispatch_mode: ShapeMode, layer: Any, weight: Tensor, indices: Tensor) -> Tensor:
    dtype = vars(layer).get("dtype") or torch.get_default_dtype()
    return functional.embedding(indices, dispatch_mode.decoded(weight, dtype))


def _experts(
    dispatch_mode: ShapeMode, layer: Any, x: Tensor, chosen: Tensor, scores: Tensor
) -> Tensor:
    """Each token meets as many experts as it chose. They are of one size, so any will do."""
    x = x[:, None].expand(-1, chosen.shape[-1], -1)
    x = x @ dispatch_mode.decoded(layer.gate_up_proj, x.dtype)[0] + layer.gate_up_proj_bias[0].to(
        x.dtype
    )
    x = x[..., ::2].sigmoid() * x[..., 1::2]
    x = x @ dispatch_mode.decoded(layer.down_proj, x.dtype)[0] + layer.down_proj_bias[0].to(x.dtype)
    return torch.sum(x * scores[..., None], dim=1)


def _routed(block: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """The block around MXFP4 experts, whose own routing is a Triton kernel too."""
    tokens = x.flatten(0, -2)
    logits, scores, chosen = block.router(tokens)
    return block.experts(tokens, chosen, scores).view(x.shape), logits
