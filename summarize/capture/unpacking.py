"""Turn the copy of a quantized, sharded or offloaded model into an ordinary shape-only model."""

from __future__ import annotations

import enum
from collections.abc import Callable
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

_BASE_ATTRIBUTES = frozenset(vars(nn.Module()))
_ACCELERATE_HOOK = "_hf_hook"


class Unpacker:
    """Gives a model's copy full-size weights, and removes what would fetch or dequantize them.

    While a module is copied, `attribute_values` says what to copy, and `complete` then finishes the
    copy. A real run needs the real weights and kernels, so for one this changes nothing.

    A library's quantized layer gets the `forward` of the ordinary layer that it replaces. One that
    the user wrote may compute anything, so with `trusts_users_layers` it runs as written.
    """

    def __init__(self, dispatch_mode: RecordingMode, *, trusts_users_layers: bool) -> None:
        self.weight_formats = WeightFormats()
        self.is_sharded = self.is_offloaded = False
        # The ids of the copies whose `forward` we replaced, each with "layer" or "experts".
        self.decoded: dict[int, str] = {}
        # The copies of the user's own quantized layers, which kept their `forward`.
        self.undecoded: list[nn.Module] = []
        self.shape_tensors: dict[StoredWeight, Tensor] = {}
        self._shape_mode = dispatch_mode if isinstance(dispatch_mode, ShapeMode) else None
        self._trusts_users_layers = trusts_users_layers
        self._all_ordinary = True  # of the modules so far
        # The FSDP modules with mixed precision that are being copied, the innermost last.
        self._precisions: list[tuple[nn.Module, torch.dtype]] = []

    def tensor(self, tensor: Tensor) -> Tensor | None:
        """A full-size shape-only tensor for a shard or a wrapper subclass. None for others."""
        weight = self.weight_formats.of_tensor(tensor)
        if weight is None or weight.needs_kernel or self._shape_mode is None:
            return None
        return self._shape_tensor(weight)

    def attribute_values(self, module: nn.Module) -> dict[str, Any]:
        """The part of `vars(module)` to copy: not packed tensors, shards or offloading hooks."""
        state, weight_format = vars(module), self.weight_formats.of(module)
        is_from_library = _is_sharding_or_offloading(type(module))
        if weight_format is PLAIN_FORMAT and _ACCELERATE_HOOK not in state and not is_from_library:
            return state
        self._all_ordinary = False
        self.is_sharded |= any(weight.sharded for weight in weight_format.weights.values())
        self.is_offloaded |= bool(getattr(state.get(_ACCELERATE_HOOK), "offload", False))
        if self._shape_mode is None:
            return state
        if is_from_library and (precision := _mixed_precision(module)):
            self._precisions.append((module, precision))
        weight_format = self._format_to_replace(module)
        state = {name: value for name, value in state.items() if name not in weight_format.holders}
        if state.pop(_ACCELERATE_HOOK, None) is not None:
            self._shape_mode.on_cpu = True  # nothing is left to move tensors between devices
            state["forward"] = state.pop("_old_forward", None) or state["forward"]
            if getattr(state["forward"], "__func__", None) is type(module).forward:
                del state["forward"]
        for table in (torch_private.PARAMETERS, torch_private.BUFFERS):
            state[table] = {k: v for k, v in state[table].items() if k not in weight_format.holders}
        if weight_format.stands_for or _wrapped_model(module) is not None:
            # Its `forward` is replaced, so it needs no kernel state or process groups.
            return {
                name: value
                for name, value in state.items()
                if name in _BASE_ATTRIBUTES
                or type(value) in ATOMS
                or isinstance(value, (enum.Enum, nn.Module))
            }
        return state

    def complete(self, module: nn.Module, copy: nn.Module) -> None:
        """Give the module's copy its weights and `forward`. Its children must be complete."""
        if self._shape_mode is None:
            return
        state = vars(copy)
        _remove_sharding_hooks(copy)
        if self._all_ordinary:
            return
        weight_format = self._format_to_replace(module)
        if weight_format.weights:
            weights = {name: self._shape_tensor(w) for name, w in weight_format.weights.items()}
            state[torch_private.PARAMETERS] = weights | state[torch_private.PARAMETERS]
        elif self.weight_formats.of(module).stands_for:
            self.undecoded.append(copy)
        if weight_format.stands_for:
            self.decoded[id(copy)] = weight_format.stands_for
            state["forward"] = _ordinary_forward(self._shape_mode, copy, weight_format)
        elif (inner := _wrapped_model(copy)) is not None:
            state["forward"] = inner.__call__
        elif self.decoded.get(id(state[torch_private.CHILDREN].get("experts"))) == "experts":
            state["forward"] = partial(_route_to_experts, copy)
        if self._precisions and self._precisions[-1][0] is module:
            _, dtype = self._precisions.pop()
            state["forward"] = partial(_cast_and_call, dtype, copy.forward)

    def _format_to_replace(self, module: nn.Module) -> WeightFormat:
        """The module's format, or `PLAIN_FORMAT` if its copy is to keep its tensors as they are.

        A layer that keeps its own `forward` must keep the packed tensors which that reads.
        """
        weight_format = self.weight_formats.of(module)
        if not any(weight.needs_kernel for weight in weight_format.weights.values()):
            return weight_format
        is_trusted = self._trusts_users_layers and is_the_users(type(module).forward.__module__)
        return weight_format if weight_format.stands_for and not is_trusted else PLAIN_FORMAT

    def _shape_tensor(self, weight: StoredWeight) -> Tensor:
        assert self._shape_mode is not None
        if weight not in self.shape_tensors:
            dtype = weight.like.dtype
            if self._precisions and dtype.is_floating_point:
                _, dtype = self._precisions[-1]
            self.shape_tensors[weight] = self._shape_mode.absent_weight(weight, dtype)
        return self.shape_tensors[weight]


def _is_sharding_or_offloading(function_or_class: object) -> bool:
    """Whether it was defined by FSDP, DeepSpeed, accelerate's hooks or the like."""
    return str(getattr(function_or_class, "__module__", "")).startswith(SHARDING_AND_OFFLOADING)


def _remove_sharding_hooks(module: nn.Module) -> None:
    for table in torch_private.HOOK_TABLES:
        if hooks := vars(module).get(table):
            for key, hook in list(hooks.items()):
                if _is_sharding_or_offloading(getattr(hook, "func", hook)):  # it may be a partial
                    del hooks[key]


def _wrapped_model(module: nn.Module) -> nn.Module | None:
    """The model inside a wrapper of FSDP or DeepSpeed. None if the module is no such wrapper."""
    cls = type(module)
    if not (_is_sharding_or_offloading(cls) and _is_sharding_or_offloading(cls.forward)):
        return None
    names = ("module", "_fsdp_wrapped_module")
    return next((child for name, child in torch_private.children_of(module) if name in names), None)


def _mixed_precision(module: Any) -> torch.dtype | None:
    """The dtype that FSDP casts a module's weights and inputs to."""
    if hasattr(type(module), "_get_fsdp_state"):  # FSDP 2
        policy = module._get_fsdp_state()._mp_policy
    else:
        policy = vars(module).get("mixed_precision")
    return getattr(policy, "param_dtype", None)


def _cast_and_call(
    dtype: torch.dtype, forward: Callable[..., object], /, *args: object, **kwargs: object
) -> object:
    args, kwargs = torch_private.map_instances(
        Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, (args, kwargs)
    )
    return forward(*args, **kwargs)


def _ordinary_forward(
    mode: ShapeMode, layer: nn.Module, weight_format: WeightFormat
) -> Callable[..., Tensor]:
    """A `forward` for a quantized layer that uses torch's own operators in place of its kernel."""
    if weight_format.stands_for == "experts":
        return partial(_experts, mode, layer)
    compute = _embedding if isinstance(layer, nn.Embedding) else _linear
    weight = getattr(layer, next(iter(weight_format.weights)))

    def forward(*args: Tensor, **kwargs: Tensor) -> Tensor:
        x = [*args, *kwargs.values()][0]  # each library has its own name for the input
        return compute(mode, layer, weight, x)

    return forward


def _linear(mode: ShapeMode, layer: nn.Module, weight: Tensor, x: Tensor) -> Tensor:
    # Dequantize straight to autocast's dtype, or autocast would keep a copy of the weight.
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    bias = getattr(layer, "bias", None)
    bias = bias.to(dtype) if isinstance(bias, Tensor) else None
    return functional.linear(x, mode.decoded(weight, dtype), bias)


def _embedding(mode: ShapeMode, layer: nn.Module, weight: Tensor, indices: Tensor) -> Tensor:
    dtype = vars(layer).get("dtype") or torch.get_default_dtype()
    return functional.embedding(indices, mode.decoded(weight, dtype))


def _experts(mode: ShapeMode, layer: Any, x: Tensor, chosen: Tensor, scores: Tensor) -> Tensor:
    """The `forward` of MXFP4 experts. All are of one size, so the first stands for each chosen."""
    x = x[:, None].expand(-1, chosen.shape[-1], -1)
    x = x @ mode.decoded(layer.gate_up_proj, x.dtype)[0] + layer.gate_up_proj_bias[0].to(x.dtype)
    x = x[..., ::2].sigmoid() * x[..., 1::2]
    x = x @ mode.decoded(layer.down_proj, x.dtype)[0] + layer.down_proj_bias[0].to(x.dtype)
    return torch.sum(x * scores[..., None], dim=1)


def _route_to_experts(block: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """The `forward` of the block around MXFP4 experts, whose own routing is a Triton kernel too."""
    tokens = x.flatten(0, -2)
    logits, scores, chosen = block.router(tokens)
    return block.experts(tokens, chosen, scores).view(x.shape), logits
