"""Weights that are not stored as they are used: packed into fewer bits, or sharded.

Each way of storing is known by the attributes that it leaves, so no library is imported for it.
"""

from __future__ import annotations

import gc
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import Shape, dtype_name, is_parameter

# Their wrappers and hooks only fetch weights and move tensors, which a shape-only pass can skip.
SHARDING_AND_OFFLOADING = (
    *(f"torch.distributed.{part}" for part in ("fsdp", "tensor", "_tensor", "device_mesh")),
    *(f"torch.distributed._composable.{part}" for part in ("fsdp", "replicate")),
    "deepspeed",
    "accelerate.hooks",
)
_PLAIN = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_PLAIN |= {torch.complex64, torch.complex128}
_CODES = ("qweight", "weight_packed", "weight")
_COMPANIONS = re.compile(r"scale|zero|g_idx|^weight_|^wf|workspace")
_UNDER_FSDP, _FLAT = "_is_fsdp_managed_module", "_flat_param"
_MXFP4 = "gate_up_proj_precision_config"
_DECLARED = "_summarize_stored_as"


@dataclass(frozen=True, eq=False)
class StoredWeight:
    """A weight's logical shape, and what is really stored of it in this process."""

    shape: Shape
    like: Tensor  # has the dtype, device and `requires_grad` that the model sees
    stored_as: str
    nbytes: int
    sharded: bool = False
    coded: bool = False  # only the layer's own kernel can use it


class WeightFormat(NamedTuple):
    """A module's packed weights, and the names of all its attributes that go into them."""

    weights: Mapping[str, StoredWeight]
    holders: frozenset[str] = frozenset()
    stands_for: Literal["layer", "experts", None] = None  # if it is only a kernel for its codes
    is_unknown: bool = False  # it seems to be packed, in a way that we cannot read


PLAIN_FORMAT = WeightFormat(MappingProxyType({}))


class WeightFormats:
    """Reads the packing of each module and tensor once."""

    def __init__(self) -> None:
        self._modules: dict[int, WeightFormat] = {}
        self._tensors: dict[int, StoredWeight | None] = {}

    def of(self, module: nn.Module) -> WeightFormat:
        known = self._modules.get(id(module))
        if known is None:
            known = self._modules[id(module)] = self._read(module)
        return known

    def of_tensor(self, tensor: Tensor) -> StoredWeight | None:
        if id(tensor) not in self._tensors:
            rows = (row(tensor) for row in _TENSOR_ROWS if is_parameter(tensor))
            self._tensors[id(tensor)] = next(filter(None, rows), None)
        return self._tensors[id(tensor)]

    def _read(self, module: nn.Module) -> WeightFormat:
        if _MXFP4 in vars(module):
            return _mxfp4_experts(module)
        if _UNDER_FSDP in vars(module) and (flat := self._flattened.get(module)) is not None:
            return WeightFormat(flat, frozenset({*flat, _FLAT}))
        odd = {
            name: tensor
            for name, tensor in torch_private.own_parameters(module)
            if tensor is not None
            and (type(tensor) is not nn.Parameter or tensor.dtype not in _PLAIN or vars(tensor))
        }
        for name, tensor in torch_private.own_buffers(module):
            if "weight" in name and tensor is not None and tensor.dtype not in _PLAIN:
                odd[name] = tensor
        if not odd:
            return PLAIN_FORMAT
        if _FLAT in odd:
            return WeightFormat({}, frozenset({_FLAT}))
        weights = {name: p for name, tensor in odd.items() if (p := self.of_tensor(tensor))}
        if not weights and (layer := _layer_of_codes(module)):
            return layer
        codes = [t for name, t in odd.items() if name not in weights and t.dtype not in _PLAIN]
        is_unknown = any(t.dtype is not torch.bool and t.dim() > 1 for t in codes)
        coded = [name for name, weight in weights.items() if weight.coded]
        is_layer = coded == ["weight"] and _is_from_one_library(type(module).forward, odd["weight"])
        return WeightFormat(weights, frozenset(weights), "layer" if is_layer else None, is_unknown)

    @cached_property
    def _flattened(self) -> dict[nn.Module, dict[str, StoredWeight]]:
        """FSDP 1 keeps a slice of one flat tensor for the parameters of many modules.

        Those have no road to it, and need not have come with their wrapper, so we search the heap.
        """
        found: dict[nn.Module, dict[str, StoredWeight]] = defaultdict(dict)
        for flat in [
            x.flat_param for x in gc.get_objects() if type(x).__name__ == "FlatParamHandle"
        ]:
            originals = flat._params or [flat] * len(flat._shapes)
            for (name, module, _), shape, shard, like in zip(
                flat._param_infos, flat._shapes, flat._shard_param_infos, originals
            ):
                nbytes = (shard.numel_in_shard or 0) * flat.itemsize
                found[module][name] = StoredWeight(
                    tuple(shape), like, dtype_name(flat.dtype), nbytes, True
                )
            for name, module, _, first_name, first, _ in flat._shared_param_infos:
                found[module][name] = found[first][first_name]
        return dict(found)


def _is_from_one_library(forward: object, weight: Tensor) -> bool:
    return len({str(x.__module__).partition(".")[0] for x in (forward, type(weight))}) == 1


def _bitsandbytes_4bit(tensor: Any) -> StoredWeight | None:
    if "quant_type" not in vars(tensor) or "quant_state" not in vars(tensor):
        return None
    state, shape, nbytes = tensor.quant_state, tensor.shape, tensor.nbytes
    if state is not None:
        scales = [state.absmax, *([state.state2.absmax] if state.nested else ())]
        shape, nbytes = state.shape, _bytes([tensor, *scales])
    elif tensor.is_meta:  # as it will be stored once it is loaded
        blocks = -(-tensor.numel() // tensor.blocksize)
        scale_bytes = blocks + 4 * -(-blocks // 256) if tensor.compress_statistics else 4 * blocks
        nbytes = -(-tensor.numel() // 2) + scale_bytes
    is_packed = state is not None or tensor.is_meta
    stored_as = tensor.quant_type if is_packed else dtype_name(tensor.dtype)
    return StoredWeight(tuple(shape), tensor, stored_as, nbytes, coded=True)


def _bitsandbytes_8bit(tensor: Any) -> StoredWeight | None:
    if "SCB" not in vars(tensor):
        return None
    if tensor.dtype is torch.int8 or (tensor.is_meta and not tensor.has_fp16_weights):
        stored_as, nbytes = "int8", tensor.numel() + 4 * len(tensor)  # a scale for each row
    else:
        stored_as, nbytes = dtype_name(tensor.dtype), tensor.nbytes
    return StoredWeight(tuple(tensor.shape), tensor, stored_as, nbytes, coded=True)


def _deepspeed(tensor: Any) -> StoredWeight | None:
    if "ds_shape" not in vars(tensor):
        return None
    shard = vars(tensor).get("ds_tensor")
    nbytes = _bytes([tensor if shard is None else shard])
    return StoredWeight(
        tuple(tensor.ds_shape), tensor, dtype_name(tensor.dtype), nbytes, sharded=True
    )


def wrapper_of_tensors(tensor: Tensor) -> StoredWeight | None:
    """Torchao's and quanto's tensors, and the DTensor of FSDP 2 and of tensor parallelism."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return None
    parts = _leaves(tensor)
    stored_as = dtype_name(max(parts, key=Tensor.numel, default=tensor).dtype)
    sharded = type(tensor).__module__.startswith(SHARDING_AND_OFFLOADING)
    return StoredWeight(tuple(tensor.shape), tensor, stored_as, _bytes(parts), sharded)


def declare_stored(weight: Tensor, stored_as: str, nbytes: int) -> None:
    """For a plain weight that stands in for a packed one."""
    vars(weight)[_DECLARED] = stored_as, nbytes


def _declared(tensor: Tensor) -> StoredWeight | None:
    stored = vars(tensor).get(_DECLARED)
    return StoredWeight(tuple(tensor.shape), tensor, *stored) if stored else None


_TENSOR_ROWS = (_declared, _bitsandbytes_4bit, _bitsandbytes_8bit, _deepspeed, wrapper_of_tensors)


def _layer_of_codes(module: nn.Module) -> WeightFormat | None:
    """A linear layer that holds only codes and their scales, as those of GPTQ, AWQ and FP8 do."""
    state, tensors = vars(module), _tensors_of(module)
    shape = tuple(
        state.get(f"{end}_features", state.get(f"{end}features", 0)) for end in ("out", "in")
    )
    name = next((name for name in _CODES if name in tensors), None)
    bias = tensors.pop("bias", None)
    if name is None or not all(shape) or torch_private.children_of(module):
        return None
    codes = tensors[name]
    if codes.dtype in _PLAIN or not all(key == name or _COMPANIONS.search(key) for key in tensors):
        return None
    bits = round(8 * codes.nbytes / prod(shape))
    stored_as = dtype_name(codes.dtype) if bits == 8 * codes.itemsize else f"int{bits}"
    weights = {name: StoredWeight(shape, codes, stored_as, _bytes(tensors.values()), coded=True)}
    if bias is not None:  # often a buffer
        weights["bias"] = StoredWeight(tuple(bias.shape), bias, dtype_name(bias.dtype), bias.nbytes)
    return WeightFormat(weights, frozenset({*tensors, *weights}), "layer")


def _mxfp4_experts(module: Any) -> WeightFormat:
    """Half a byte for each weight, and a byte of scale for each 32."""
    count, hidden, inner = module.num_experts, module.hidden_size, module.intermediate_size
    shapes = {"gate_up_proj": (count, hidden, 2 * inner), "down_proj": (count, inner, hidden)}
    like = torch.empty(0, dtype=torch.uint8, device=module.down_proj_bias.device)
    weights = {
        name: StoredWeight(shape, like, "mxfp4", prod(shape) * 17 // 32, coded=True)
        for name, shape in shapes.items()
    }
    ends = ("", "_blocks", "_scales", "_precision_config")
    return WeightFormat(
        weights, frozenset(name + end for name in shapes for end in ends), "experts"
    )


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    named = (*torch_private.own_parameters(module), *torch_private.own_buffers(module))
    return {name: tensor for name, tensor in named if tensor is not None}


def _leaves(tensor: Any) -> list[Tensor]:
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor] if isinstance(tensor, Tensor) else []
    parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    return [leaf for part in parts for leaf in _leaves(part)]


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
