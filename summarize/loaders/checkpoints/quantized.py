"""Recognize the quantized weights in a file, by the names of the tensors that make them up."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import replace

from summarize.loaders.checkpoints.stored import StoredTensor
from summarize.records.quantization import (
    MXFP4,
    PACKED_NAMES_IN_FILE,
    SCALE_NAMES_IN_FILE,
    bits_per_value,
)

Layer = dict[str, StoredTensor]  # the tensors of one weight, by the endings of their names

_ENDINGS = "|".join([*PACKED_NAMES_IN_FILE, *SCALE_NAMES_IN_FILE])
_LAYER_AND_ENDING = re.compile(rf"(?:(.*?)[._])??({_ENDINGS})")


def merge_quantized(tensors: list[StoredTensor]) -> tuple[list[StoredTensor], list[str]]:
    """Replace the tensors of each quantized weight with one, of the shape that the model sees.

    Also returns the names of the weights that look quantized, in a format that we cannot read.
    """
    layers: dict[str, Layer] = defaultdict(dict)
    for tensor in tensors:
        if found := _LAYER_AND_ENDING.fullmatch(tensor.name):
            layers[found[1]][found[2]] = tensor
    merged: dict[StoredTensor, StoredTensor] = {}
    absorbed: set[StoredTensor] = set()
    unknown = []
    for layer in layers.values():
        packed = next((layer[name] for name in PACKED_NAMES_IN_FILE if name in layer), None)
        if packed is None or not (_looks_packed(packed) or "weight.absmax" in layer):
            continue
        try:
            unpacked = _unpacked_shape_and_format(packed, layer)
        except (ValueError, LookupError, ZeroDivisionError):
            unpacked = None
        if unpacked is None:
            unknown.append(packed.name)
        shape, dtype = unpacked or (packed.shape, packed.dtype)
        nbytes = sum(tensor.nbytes for tensor in layer.values())
        merged[packed] = replace(packed, shape=shape, dtype=dtype, nbytes=nbytes, is_parameter=True)
        absorbed.update(tensor for tensor in layer.values() if tensor is not packed)
    return [merged.get(tensor, tensor) for tensor in tensors if tensor not in absorbed], unknown


def _looks_packed(tensor: StoredTensor) -> bool:
    is_narrow = re.match(r"u?int(8|16|32)|float[468](?!\d)", tensor.dtype)
    return bool(is_narrow) and len(tensor.shape) > 1


def _unpacked_shape_and_format(
    packed: StoredTensor, layer: Layer
) -> tuple[tuple[int, ...], str] | None:
    if states := [tensor for name, tensor in layer.items() if "quant_state" in name]:
        state = json.loads(states[0].read())  # bitsandbytes, 4 bits
        return tuple(state["shape"]), state["quant_type"]
    if "qzeros" in layer:
        # GPTQ and AWQ pack along different axes. But both have a zero point for each scale, and
        # pack the zero points into as many bits as the weights.
        bits = 8 * layer["qzeros"].nbytes // layer["scales"].numel
        out_features = layer["scales"].shape[-1]
        return (out_features, 8 * packed.nbytes // bits // out_features), f"int{bits}"
    if sizes := layer.get("weight_shape"):  # compressed-tensors
        shape = tuple(memoryview(sizes.read()).cast("q" if sizes.dtype == "int64" else "i"))
        return shape, f"int{bits_per_value(packed.nbytes, shape)}"
    # MXFP4 and NVFP4 have two values in a byte. MXFP4 also splits each row into blocks.
    *outer, last = packed.shape
    if "blocks" in layer and "scales" in layer:
        return (*outer[:-1], 2 * outer[-1] * last), MXFP4.name
    if packed.dtype == "uint8" and layer.keys() & {"weight_scale_2", "weight_global_scale"}:
        return (*outer, 2 * last), "nvfp4"
    if packed is layer.get("weight") and packed.dtype.startswith(("int8", "float")):
        return packed.shape, packed.dtype  # one element for each value
    return None
