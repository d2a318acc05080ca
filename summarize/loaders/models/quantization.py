"""What a `quantization_config` says of how weights are stored, read without its library."""

from __future__ import annotations

import re
from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

from torch import Tensor

from summarize.engine.tensors.weight_formats import declare_stored
from summarize.loaders.models.linear_layers import is_transposed, linear_layers

_EXCEPTIONS = ("modules_to_not_convert", "llm_int8_skip_modules", "ignore", "ignored_layers")
_BITS = ("bits", "w_bit", "nbits", "num_bits")


class Scheme(NamedTuple):
    """Each `group` of weights shares a scale and perhaps a zero. A group of 0 is a whole row."""

    stored_as: str
    bits: float
    group: int
    bytes_a_group: float
    packs_experts: bool = True


def mark_quantized(model: Any, config: dict[str, Any] | None) -> tuple[str, ...]:
    """Returns the notes to show."""
    if not config:
        return ()
    is_nameless_bitsandbytes = config.get("load_in_4bit") or config.get("load_in_8bit")
    method = config.get("quant_method", "bitsandbytes" if is_nameless_bitsandbytes else "model's")
    scheme = _scheme(method, config)
    if scheme is None:
        return (f"summarize cannot read the {method} quantization: weights count as unpacked.",)
    exceptions = [_pattern(text) for key in _EXCEPTIONS for text in config.get(key) or ()]
    groups_of_names = config.get("modules_in_block_to_quantize") or [["*"]]
    chosen = [_pattern(text) for names in groups_of_names for text in names]
    for path, weight, row in _weights(model, scheme):
        if any(p.search(path) for p in chosen) and not any(p.search(path) for p in exceptions):
            groups = ceil(weight.numel() / (scheme.group or row))
            nbytes = ceil(weight.numel() * scheme.bits / 8 + groups * scheme.bytes_a_group)
            declare_stored(weight.requires_grad_(False), scheme.stored_as, nbytes)
    return (f"The weights' bytes are estimated from the {method} quantization_config.",)


def _scheme(method: str, config: dict[str, Any]) -> Scheme | None:
    if method == "bitsandbytes":
        if not config.get("load_in_4bit"):
            return Scheme("int8", 8, 0, 4, packs_experts=False)
        scale = 1 + 4 / 256 if config.get("bnb_4bit_use_double_quant") else 4
        return Scheme(config.get("bnb_4bit_quant_type", "fp4"), 4, 64, scale, packs_experts=False)
    if method == "mxfp4":
        return Scheme("mxfp4", 4, 32, 1)
    if method.endswith("fp8"):
        rows, columns = config.get("weight_block_size") or (0, 0)
        return Scheme("float8_e4m3fn", 8, rows * columns, 4)
    groups = [group.get("weights") for group in (config.get("config_groups") or {}).values()]
    if any(group != groups[0] for group in groups):
        return None
    weights = next(iter(groups), None) or config
    bits = next((weights[key] for key in _BITS if weights.get(key)), None)
    if not isinstance(bits, (int, float)):
        return None
    group = max(weights.get("group_size", 128) or 0, 0)
    if weights.get("type") == "float":
        return Scheme(f"float{bits}", bits, group, 1 if group else 2)
    return Scheme(f"int{bits}", bits, group, 2 + (0 if weights.get("symmetric") else bits / 8))


def _weights(model: Any, scheme: Scheme) -> Iterator[tuple[str, Tensor, int]]:
    """With the length of a row."""
    for path, layer in linear_layers(model):
        yield path, layer.weight, layer.weight.shape[0 if is_transposed(layer) else 1]
    for path, weight in model.named_parameters() if scheme.packs_experts else ():
        if "experts" in path and weight.dim() == 3:
            yield path, weight, weight.shape[-1]


def _pattern(text: str) -> re.Pattern[str]:
    """Whole parts of a path, with `*` for anything, or a regular expression after `re:`."""
    if text.startswith("re:"):
        return re.compile(text.removeprefix("re:"))
    return re.compile(r"(^|\.)" + ".*".join(map(re.escape, text.split("*"))) + r"(\.|$)")
