"""The plain, shape-only model that a packed, sharded or offloaded one stands for."""

from __future__ import annotations

import enum
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from summarize.capture.references import ATOMS, is_the_users
from summarize.engine.recording_mode import Engine
from summarize.engine.shape_mode import GhostEngine
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.weight_formats import PLACERS, UNPACKED, Packed, Packing, Packings

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_OFFLOADER, _BEFORE_OFFLOADING = "_hf_hook", "_old_forward"


class Unpacker:
    """Gives a twin weights of their logical shapes, and takes away what would fetch or decode them.

    A real run needs the real things, so for that it changes nothing. A library's packed layer is
    known to be a plain one. The user's own may be anything, so it runs as written while trusted.
    """

    def __init__(self, engine: Engine, *, trusts_users_layers: bool) -> None:
        self.packings = Packings()
        self.is_sharded = self.is_offloaded = False
        self.decoded: dict[int, str] = {}  # what the twins with a plain `forward` stand for, by id
        self.undecoded: list[nn.Module] = []  # the twins of the user's own layers of codes
        self._engine = engine if isinstance(engine, GhostEngine) else None
        self._trusts_users_layers = trusts_users_layers
        self._has_met_any = False  # module that is not plain
        self.ghosts: dict[Packed, Tensor] = {}
        self._precisions: list[tuple[nn.Module, torch.dtype]] = []  # of the wrappers that are open

    def tensor(self, tensor: Tensor) -> Tensor | None:
        packed = self.packings.of_tensor(tensor)
        return self._ghost(packed) if packed and not packed.coded and self._engine else None

    def state_of(self, module: nn.Module) -> dict[str, Any]:
        """The attributes that the module's twin is to have copies of."""
        state, packing = vars(module), self.packings.of(module)
        is_placers = type(module).__module__.startswith(PLACERS)
        if packing is UNPACKED and _OFFLOADER not in state and not is_placers:
            return state
        self._has_met_any = True
        self.is_sharded |= any(weight.sharded for weight in packing.weights.values())
        self.is_offloaded |= bool(getattr(state.get(_OFFLOADER), "offload", False))
        if self._engine is None:
            return state
        if is_placers and (precision := _mixed_precision(module)):
            self._precisions.append((module, precision))
        packing = self._unpacked(module)
        state = {name: value for name, value in state.items() if name not in packing.holders}
        if state.pop(_OFFLOADER, None) is not None:
            self._engine.on_cpu = True  # nothing is left to move tensors between devices
            state["forward"] = state.pop(_BEFORE_OFFLOADING, None) or state["forward"]
            if getattr(state["forward"], "__func__", None) is type(module).forward:
                del state["forward"]
        for table in (torch_private.PARAMETERS, torch_private.BUFFERS):
            state[table] = {k: v for k, v in state[table].items() if k not in packing.holders}
        if packing.stands_for or _wrapped_by_placer(module):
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
        if self._engine is None:
            return
        state = vars(twin)
        for hooks in filter(None, map(state.get, torch_private.HOOK_TABLES)):
            for key in [key for key, hook in hooks.items() if _is_a_placers(hook)]:
                del hooks[key]
        if not self._has_met_any:
            return
        packing = self._unpacked(module)
        if packing.weights:
            ghosts = {name: self._ghost(packed) for name, packed in packing.weights.items()}
            state[torch_private.PARAMETERS] = ghosts | state[torch_private.PARAMETERS]
        elif self.packings.of(module).stands_for:
            self.undecoded.append(twin)
        if packing.stands_for:
            self.decoded[id(twin)] = packing.stands_for
            state["forward"] = _plain_forward(self._engine, twin, packing)
        elif inner := _wrapped_by_placer(twin):
            state["forward"] = inner[0].__call__
        elif self.decoded.get(id(state[torch_private.CHILDREN].get("experts"))) == "experts":
            state["forward"] = partial(_routed, twin)
        if self._precisions and self._precisions[-1][0] is module:
            state["forward"] = partial(_casting, self._precisions.pop()[1], twin.forward)

    def _unpacked(self, module: nn.Module) -> Packing:
        """As much of the packing as the twin is to lose. Codes stay if their `forward` does."""
        packing = self.packings.of(module)
        if packing is UNPACKED or not any(weight.coded for weight in packing.weights.values()):
            return packing
        is_trusted = self._trusts_users_layers and is_the_users(type(module).forward.__module__)
        return packing if packing.stands_for and not is_trusted else UNPACKED

    def _ghost(self, packed: Packed) -> Tensor:
        assert self._engine is not None
        if packed not in self.ghosts:
            is_cast = self._precisions and packed.like.is_floating_point()
            dtype = self._precisions[-1][1] if is_cast else packed.like.dtype
            self.ghosts[packed] = self._engine.absent_weight(packed, dtype)
        return self.ghosts[packed]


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


def _plain_forward(engine: GhostEngine, twin: nn.Module, packing: Packing) -> Any:
    if packing.stands_for == "experts":
        return partial(_experts, engine, twin)
    plain = _embedding if isinstance(twin, nn.Embedding) else _linear
    weight = getattr(twin, next(iter(packing.weights)))
    return lambda *args, **kwargs: plain(engine, twin, weight, [*args, *kwargs.values()][0])


def _wrapped_by_placer(module: nn.Module) -> list[nn.Module]:
    """The model inside a wrapper such as FSDP's or DeepSpeed's engine, if this is one."""
    kind = type(module)
    if not kind.__module__.startswith(PLACERS) or not kind.forward.__module__.startswith(PLACERS):
        return []
    wrapped = ("module", "_fsdp_wrapped_module")
    return [child for name, child in torch_private.children_of(module) if name in wrapped]


def _is_a_placers(hook: Any) -> bool:
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(PLACERS)


def _linear(engine: GhostEngine, layer: Any, weight: Tensor, x: Tensor) -> Tensor:
    # Autocast would otherwise keep a copy of the decoded weight.
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    bias = getattr(layer, "bias", None)
    bias = bias.to(dtype) if isinstance(bias, Tensor) else None
    return functional.linear(x, engine.decoded(weight, dtype), bias)


def _embedding(engine: GhostEngine, layer: Any, weight: Tensor, indices: Tensor) -> Tensor:
    dtype = vars(layer).get("dtype") or torch.get_default_dtype()
    return functional.embedding(indices, engine.decoded(weight, dtype))


def _experts(engine: GhostEngine, layer: Any, x: Tensor, chosen: Tensor, scores: Tensor) -> Tensor:
    """Each token meets as many experts as it chose. They are of one size, so any will do."""
    x = x[:, None].expand(-1, chosen.shape[-1], -1)
    x = x @ engine.decoded(layer.gate_up_proj, x.dtype)[0] + layer.gate_up_proj_bias[0].to(x.dtype)
    x = x[..., ::2].sigmoid() * x[..., 1::2]
    x = x @ engine.decoded(layer.down_proj, x.dtype)[0] + layer.down_proj_bias[0].to(x.dtype)
    return torch.sum(x * scores[..., None], dim=1)


def _routed(block: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """The block around MXFP4 experts, whose own routing is a Triton kernel too."""
    tokens = x.flatten(0, -2)
    logits, scores, chosen = block.router(tokens)
    return block.experts(tokens, chosen, scores).view(x.shape), logits
