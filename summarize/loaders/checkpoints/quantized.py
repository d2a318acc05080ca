"""Quantized weights in a file, known by the names of the tensors that make them up."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod

from summarize.loaders.checkpoints.stored import Stored

Layer = Mapping[str, Stored]  # by the last words of their names
Logical = tuple[tuple[int, ...], str]  # a shape, and what it is stored as

# The layer's name, and then a word for its codes or for something that decodes them.
_PIECE = re.compile(
    r"(?:(.*?)[._])??(q?weight(?:[._](?:packed|shape|format|zero_point|g_idx|(?:global_)?scale\w*"
    r"|(?:nested_)?(?:absmax|quant_map)|quant_state\.\w+))?|W_q|blocks"
    r"|scales?|biases|q?zeros?|zero_point|g_idx|SCB|input_(?:global_)?scale)"
)
_CODES = ("qweight", "weight_packed", "blocks", "W_q", "weight")


def unpacked(tensors: list[Stored]) -> tuple[list[Stored], list[str]]:
    """Each packed weight as one tensor of its logical shape, and those that we cannot read."""
    layers: dict[str, dict[str, Stored]] = defaultdict(dict)
    for tensor in tensors:
        if found := _PIECE.fullmatch(tensor.name):
            layers[found[1]][found[2]] = tensor
    changed: dict[Stored, Stored | None] = {}
    unknown = []
    for layer in layers.values():
        codes = next((layer[name] for name in _CODES if name in layer), None)
        if codes is None or not (_is_coded(codes) or "weight.absmax" in layer):
            continue
        try:
            logical = next(filter(None, (scheme(codes, layer) for scheme in _SCHEMES)), None)
        except (ValueError, LookupError, ZeroDivisionError):
            logical = None
        if logical is None:
            unknown.append(codes.name)
        shape, dtype = logical or (codes.shape, codes.dtype)
        nbytes = sum(tensor.nbytes for tensor in layer.values())
        changed |= dict.fromkeys(layer.values())
        changed[codes] = replace(codes, shape=shape, dtype=dtype, nbytes=nbytes, is_parameter=True)
    return list(filter(None, (changed.get(tensor, tensor) for tensor in tensors))), unknown


def _is_coded(tensor: Stored) -> bool:
    is_narrow = re.match(r"u?int(8|16|32)|float[468](?!\d)", tensor.dtype)
    return bool(is_narrow) and len(tensor.shape) > 1


def _bitsandbytes_4bit(codes: Stored, layer: Layer) -> Logical | None:
    states = [json.loads(t.read()) for name, t in layer.items() if "quant_state" in name]
    return (tuple(states[0]["shape"]), states[0]["quant_type"]) if states else None


def _gptq_or_awq(codes: Stored, layer: Layer) -> Logical | None:
    """They pack along different axes, but both have a zero point for each scale, packed alike."""
    if "qzeros" not in layer:
        return None
    bits, outputs = 8 * layer["qzeros"].nbytes // layer["scales"].count, layer["scales"].shape[-1]
    return (outputs, 8 * codes.nbytes // bits // outputs), f"int{bits}"


def _compressed_tensors(codes: Stored, layer: Layer) -> Logical | None:
    if "weight_shape" not in layer:
        return None
    data = layer["weight_shape"].read()
    shape = tuple(memoryview(data).cast("q" if layer["weight_shape"].dtype == "int64" else "i"))
    return shape, f"int{round(8 * codes.nbytes / prod(shape))}"


def _four_bit_floats(codes: Stored, layer: Layer) -> Logical | None:
    *rest, last = codes.shape
    if "blocks" in layer and "scales" in layer:
        return (*rest[:-1], 2 * rest[-1] * last), "mxfp4"
    if codes.dtype == "uint8" and layer.keys() & {"weight_scale_2", "weight_global_scale"}:
        return (*rest, 2 * last), "nvfp4"
    return None


def _one_code_a_weight(codes: Stored, layer: Layer) -> Logical | None:
    is_plain = codes is layer.get("weight") and codes.dtype.startswith(("int8", "float"))
    return (codes.shape, codes.dtype) if is_plain else None


_SCHEMES: tuple[Callable[[Stored, Layer], Logical | None], ...] = (
    _bitsandbytes_4bit,
    _gptq_or_awq,
    _compressed_tensors,
    _four_bit_floats,
    _one_code_a_weight,
)
