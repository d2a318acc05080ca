"""Arrange the tensors of a state dict as a tree of modules, by the dots in their names."""

from __future__ import annotations

import re
from collections.abc import Hashable

from summarize.loaders.checkpoints.quantized import merge_quantized
from summarize.loaders.checkpoints.stored import StoredTensor
from summarize.records.graph import Graph, Module, Weight
from summarize.records.messages import Message
from summarize.records.paths import lineage
from summarize.records.units import listing, shape_text

_BUFFER_NAME = re.compile(r"running_(mean|var)|inv_freq|(cos|sin)_cached|masked_bias|(\w*_)?mask")
_BUFFERS_NOTE = (
    "A file of weights does not say what is a parameter, or trainable. All tensors count but "
    "running statistics, masks, rotary tables and integers."
)


def graph_of_tensors(title: str, stored: list[StoredTensor]) -> Graph:
    """A graph that has modules and weights but no calls. `title` stands for the root's class."""
    tensors, unknown = merge_quantized(stored)
    by_module: dict[str, dict[str, StoredTensor]] = {}
    for tensor in tensors:
        path, _, name = tensor.name.rpartition(".")
        for ancestor in reversed(list(lineage(path))):
            by_module.setdefault(ancestor, {})
        by_module[path][name] = tensor
    first_names: dict[Hashable, str] = {}  # of each storage, to find tied weights
    modules = []
    for path, own in by_module.items():
        weights, buffer_bytes = {}, 0
        for name, tensor in own.items():
            if _is_buffer(name, own):
                buffer_bytes += tensor.nbytes
            else:
                first_name = first_names.setdefault(tensor.storage_id, tensor.name)
                weights[name] = _as_weight(tensor, first_name)
        shapes = ", ".join(f"{name} {shape_text(w.shape)}" for name, w in weights.items())
        class_name = "" if path else title
        modules.append(
            Module(path, class_name, shapes, None, tuple(weights.values()), buffer_bytes)
        )
    notes = [Message("source", _BUFFERS_NOTE)]
    if unknown:
        note = (
            f"{listing(unknown, 2)} may be packed in an unknown way, so the model may have more "
            "parameters than are counted."
        )
        notes.insert(0, Message("source", note))
    return Graph(tuple(modules), notes=tuple(notes))


def _as_weight(tensor: StoredTensor, first_name: str) -> Weight:
    return Weight(
        tensor.name,
        tensor.shape,
        tensor.dtype,
        tensor.numel,
        tensor.nbytes,
        trainable=False,
        shared_with=None if first_name == tensor.name else first_name,
    )


def _is_buffer(name: str, siblings: dict[str, StoredTensor]) -> bool:
    """Whether a module's tensor is a buffer. If the file does not say, guess from its name."""
    tensor = siblings[name]
    if tensor.is_parameter is not None:
        return not tensor.is_parameter
    shape = tensor.shape
    is_square = len(shape) == 4 and shape[:2] == (1, 1) and shape[2] == shape[3]
    is_causal_mask = name == "bias" and is_square and "weight" not in siblings
    return (
        not re.search("float|complex", tensor.dtype)
        or bool(_BUFFER_NAME.fullmatch(name))
        or is_causal_mask
        or _is_spectral_norm_vector(name, siblings)
        or (name == "scale" and "zero_point" in siblings)
    )


def _is_spectral_norm_vector(name: str, siblings: dict[str, StoredTensor]) -> bool:
    """Whether this is `_u` or `_v`, or the older `weight_u` or `weight_v` beside `weight_orig`."""
    if not name.endswith(("_u", "_v")):
        return False
    stem = name[:-2]
    has_both = f"{stem}_u" in siblings and f"{stem}_v" in siblings
    return has_both and (name.startswith("_") or f"{stem}_orig" in siblings)
