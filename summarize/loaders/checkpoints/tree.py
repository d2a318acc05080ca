"""The tensors of a network, as a tree of modules that is made from their names."""

from __future__ import annotations

import re
from collections.abc import Hashable

from summarize.loaders.checkpoints.quantized import unpacked
from summarize.loaders.checkpoints.stored import Stored
from summarize.records.graph import Graph, Module, Weight, lineage
from summarize.records.messages import Message
from summarize.records.units import listing, shape_text

_BUFFER = re.compile(r"running_(mean|var)|inv_freq|(cos|sin)_cached|masked_bias|(\w*_)?mask")
_GUESS = (
    "A file of weights does not say what is a parameter, or trainable. All tensors count but "
    "running statistics, masks, rotary tables and integers."
)


def graph_of_tensors(title: str, stored: list[Stored]) -> Graph:
    tensors, unknown = unpacked(stored)
    held: dict[str, dict[str, Stored]] = {}
    for tensor in tensors:
        owner, _, name = tensor.name.rpartition(".")
        for holder in reversed(list(lineage(owner))):
            held.setdefault(holder, {})
        held[owner][name] = tensor
    first_names: dict[Hashable, str] = {}
    modules = []
    for owner, own in held.items():
        weights, buffer_bytes = {}, 0
        for name, tensor in own.items():
            if _is_buffer(name, own):
                buffer_bytes += tensor.nbytes
                continue
            first = first_names.setdefault(tensor.memory, tensor.name)
            facts = tensor.name, tensor.shape, tensor.dtype, tensor.count, tensor.nbytes
            weights[name] = Weight(*facts, False, None if first == tensor.name else first)
        shapes = ", ".join(f"{name} {shape_text(w.shape)}" for name, w in weights.items())
        kind = "" if owner else title
        modules.append(Module(owner, kind, shapes, None, tuple(weights.values()), buffer_bytes))
    doubt = (
        f"{listing(unknown, 2)} may be packed in an unknown way, so the model may have more "
        "parameters than are counted."
    )
    notes = [doubt, _GUESS] if unknown else [_GUESS]
    return Graph(tuple(modules), notes=tuple(Message("source", note) for note in notes))


def _is_buffer(name: str, siblings: dict[str, Stored]) -> bool:
    tensor = siblings[name]
    if tensor.is_parameter is not None:
        return not tensor.is_parameter
    is_square = tensor.shape == (1, 1, *tensor.shape[-1:] * 2)
    is_causal_mask = name == "bias" and is_square and "weight" not in siblings
    is_of_spectral_norm = name.endswith(("_u", "_v")) and all(
        name[:-1] + end in siblings for end in "uv"
    )
    is_of_spectral_norm &= name.startswith("_") or f"{name[:-2]}_orig" in siblings
    return (
        not re.search("float|complex", tensor.dtype)
        or bool(_BUFFER.fullmatch(name))
        or is_causal_mask
        or is_of_spectral_norm
        or (name == "scale" and "zero_point" in siblings)
    )
