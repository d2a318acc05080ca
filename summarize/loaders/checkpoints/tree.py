"""Arrange the tensors of a state dict as a tree of modules, by the dots in their names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from summarize.loaders.checkpoints.quantized import merge_quantized
from summarize.loaders.checkpoints.stored import StoredTensor
from summarize.records.graph import Graph, Module, Weight
from summarize.records.messages import Message
from summarize.records.paths import lineage
from summarize.records.units import listing, shape_text

_BUFFER_NAME = re.compile(
    r"running_(mean|var)|inv_freq|freqs_(cis|cos|sin)|(cos|sin)_cached?"
    r"|masked_bias|(\w*_)?mask|tri[lu]"
)
# Integers with these names are indices or counters. Any others may be packed weights.
_INDEX_NAME = re.compile(
    r"(\w*_)?(ids?|idxs?|index|indices|mask|buckets?|perm|counts?|steps?|bias|tri[lu]|zero_point)"
)
# Floats with these names are learned. Any others may be constant, like a table of positions.
_LEARNED_NAME = re.compile(r"(?i)(.*_)?(weight|bias|kernel|proj|lora|original\d?|[wb]\d*)(_.*)?")
_NOTABLE_SHARE = 0.02  # of the parameters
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
                if _may_be_packed(name, tensor):
                    unknown.append(tensor.name)
            else:
                first_name = first_names.setdefault(tensor.storage_id, tensor.name)
                weights[name] = _as_weight(tensor, first_name)
        shapes = ", ".join(f"{name} {shape_text(w.shape)}" for name, w in weights.items())
        class_name = "" if path else title
        held, buffers = tuple(weights.values()), tuple(name for name in own if name not in weights)
        modules.append(Module(path, class_name, shapes, None, held, buffer_bytes, buffers=buffers))
    weights_once = [w for module in modules for w in module.weights if not w.shared_with]
    return Graph(tuple(modules), notes=tuple(_notes(tensors, weights_once, unknown)))


def _notes(
    tensors: list[StoredTensor], weights: list[Weight], unknown: list[str]
) -> Iterator[Message]:
    if unknown:
        yield Message(
            "unknown_weights",
            f"{listing(unknown, 2)} may be packed in an unknown way, so the model may have more "
            "parameters than are counted.",
        )
    if any(tensor.is_shard for tensor in tensors):
        yield Message(
            "sharded",
            "This file holds one rank's shards. The parameters are those of the whole model, and "
            "the bytes are those of this rank.",
        )
    unsure = {tensor.name for tensor in tensors if tensor.is_parameter is None}
    counts: Counter[str] = Counter()  # by name, since each block may have such a table
    for weight in weights:
        name = weight.name.rpartition(".")[2]
        is_matrix_bias = name.endswith("bias") and len(weight.shape) > 1
        if weight.name in unsure and (is_matrix_bias or not _LEARNED_NAME.fullmatch(name)):
            counts[name] += weight.count
    total = sum(weight.count for weight in weights)
    if _NOTABLE_SHARE * total < counts.total() < total:
        yield Message(
            "source",
            f"The count includes {listing(name for name, _ in counts.most_common())}, which may "
            "be constant, as a table of positions or a mask is. The rest has "
            f"{total - counts.total():,} parameters.",
        )
    yield Message("source", _BUFFERS_NOTE)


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
    is_square = len(shape) > 2 and shape[-1] == shape[-2] and set(shape[:-2]) == {1}
    is_causal_mask = name == "bias" and is_square and "weight" not in siblings
    return (
        not re.search("float|complex", tensor.dtype)
        or bool(_BUFFER_NAME.fullmatch(name))
        or is_causal_mask
        or _is_spectral_norm_vector(name, siblings)
        or (name == "scale" and "zero_point" in siblings)
    )


def _may_be_packed(name: str, buffer: StoredTensor) -> bool:
    """Whether a tensor that we take for a buffer is integers, and not known to be indices."""
    is_short_list = len(buffer.shape) < 2 and (buffer.dtype == "int64" or buffer.numel <= 16)
    is_index = is_short_list or _INDEX_NAME.fullmatch(name)
    return not (is_index or re.search("float|complex|bool", buffer.dtype))


def _is_spectral_norm_vector(name: str, siblings: dict[str, StoredTensor]) -> bool:
    """Whether this is `_u` or `_v`, or the older `weight_u` or `weight_v` beside `weight_orig`."""
    if not name.endswith(("_u", "_v")):
        return False
    stem = name[:-2]
    has_both = f"{stem}_u" in siblings and f"{stem}_v" in siblings
    return has_both and (name.startswith("_") or f"{stem}_orig" in siblings)
