"""Estimate the bytes of quantized weights from a `quantization_config`, without its library."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torch import Tensor, nn

from summarize.engine.tensors.weight_formats import declare_stored
from summarize.loaders.models.linear_layers import linear_layers, weight_shape
from summarize.loaders.models.repository import Config
from summarize.records.messages import Message
from summarize.records.quantization import BNB_INT8, MXFP4, QuantizedFormat, bnb_4bit

# Each method has its own key for these.
_SKIP_KEYS = ("modules_to_not_convert", "llm_int8_skip_modules", "ignore", "ignored_layers")
_BITS_KEYS = ("bits", "w_bit", "nbits", "num_bits")


def mark_quantized(model: nn.Module, config: Config | None) -> list[Message]:
    """Freeze the weights that `config` quantizes, and record on each how it would be stored.

    Returns the notes to show.
    """
    if not config:
        return []
    is_bitsandbytes = config.get("load_in_4bit") or config.get("load_in_8bit")
    method = config.get("quant_method", "bitsandbytes" if is_bitsandbytes else "model's")
    stored = _format_of(method, config)
    if stored is None:
        note = f"summarize cannot read the {method} quantization: weights count as unpacked."
        return [Message("source", note)]
    skipped = [_compile(pattern) for key in _SKIP_KEYS for pattern in config.get(key) or ()]
    groups = config.get("modules_in_block_to_quantize") or [["*"]]
    chosen = [_compile(pattern) for group in groups for pattern in group]
    for path, weight, shape in _weights(model, with_experts=method != "bitsandbytes"):
        if any(p.search(path) for p in chosen) and not any(p.search(path) for p in skipped):
            declare_stored(weight.requires_grad_(False), stored.name, stored.nbytes(shape))
    note = f"The weights' bytes are estimated from the {method} quantization_config."
    return [Message("source", note)]


def _format_of(method: str, config: Config) -> QuantizedFormat | None:
    """The format of the quantized weights. None if the configuration gives none, or several."""
    if method == "bitsandbytes":
        if not config.get("load_in_4bit"):
            return BNB_INT8
        double_quant = bool(config.get("bnb_4bit_use_double_quant"))
        return bnb_4bit(config.get("bnb_4bit_quant_type", "fp4"), double_quant=double_quant)
    if method == "mxfp4":
        return MXFP4
    if method.endswith("fp8"):
        rows, columns = config.get("weight_block_size") or (0, 0)
        return QuantizedFormat("float8_e4m3fn", 8, rows * columns, bytes_per_group=4)
    # compressed-tensors has its settings in groups. GPTQ, AWQ and others have them at the top.
    groups = [group.get("weights") for group in (config.get("config_groups") or {}).values()]
    if any(group != groups[0] for group in groups):
        return None
    settings = groups[0] if groups and groups[0] else config
    bits = next((settings[key] for key in _BITS_KEYS if settings.get(key)), None)
    if not isinstance(bits, (int, float)):
        return None
    group_size = max(settings.get("group_size", 128) or 0, 0)  # None and -1 mean a whole row
    if settings.get("type") == "float":
        return QuantizedFormat(f"float{bits}", bits, group_size, 1 if group_size else 2)
    zero_point_bytes = 0 if settings.get("symmetric") else bits / 8
    return QuantizedFormat(f"int{bits}", bits, group_size, 2 + zero_point_bytes)


def _weights(
    model: nn.Module, *, with_experts: bool
) -> Iterator[tuple[str, Tensor, tuple[int, ...]]]:
    """Yield the path, tensor and shape of each weight that can be quantized."""
    for path, layer in linear_layers(model).items():
        yield path, layer.weight, weight_shape(layer)
    if with_experts:
        for path, weight in model.named_parameters():
            if "experts" in path and weight.dim() == 3:
                yield path, weight, tuple(weight.shape)


def _compile(pattern: str) -> re.Pattern[str]:
    """Compile a pattern for the paths of modules.

    It is whole parts of a path, with `*` for anything, or `re:` and a regular expression.
    """
    if pattern.startswith("re:"):
        return re.compile(pattern.removeprefix("re:"))
    return re.compile(r"(^|\.)" + ".*".join(map(re.escape, pattern.split("*"))) + r"(\.|$)")
