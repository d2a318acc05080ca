"""Open a file of weights: find the network in it, and write notes on what else it holds."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from summarize.loaders.checkpoints.parts import Parts, split_checkpoint
from summarize.loaders.checkpoints.safetensors import read_safetensors
from summarize.loaders.checkpoints.stored import StoredTensor
from summarize.loaders.checkpoints.tree import graph_of_tensors
from summarize.loaders.models.loaded import LoadedModel
from summarize.records.graph import Graph
from summarize.records.messages import Message
from summarize.records.paths import is_within, join_path, lineage
from summarize.records.units import listing

if TYPE_CHECKING:
    from torch import nn

_LFS_POINTER = b"version https://git-lfs"


def is_shard_index(path: Path) -> bool:
    return path.suffix.lower() == ".json" and ".index." in path.name


def load_checkpoint(path: Path, part: str, *, trust: bool) -> LoadedModel | Graph:
    """Return the model if the file holds a pickled one, and else a tree of its network's weights.

    With a `part`, such as "ema", only the tensors under that name are looked at.
    """
    tensors, models = (
        (_read_shards(path, trust), {}) if is_shard_index(path) else _read(path, trust)
    )
    if part in models:
        return LoadedModel(models[part], is_new=False)
    if not tensors:
        raise ValueError(f"{path} holds no tensors")
    parts = split_checkpoint(_select(path, part, tensors) if part else tensors)
    if not parts.network:
        raise ValueError(f"{path} holds no network, only {listing(_outermost(parts.rest, []))}")
    keys = _common_keys(parts.network)
    name = ".".join(keys)
    if not part and name in models:
        # The model is shown whole, so nothing inside it is left out.
        copies = {key: copy for key, copy in parts.copies.items() if not is_within(key, name)}
        rest = [tensor for tensor in parts.rest if not is_within(tensor.name, name)]
        notes = _notes(path, part, name, Parts(parts.network, copies, rest))
        return LoadedModel(models[name], is_new=False, notes=tuple(notes))
    network = [replace(tensor, keys=tensor.keys[len(keys) :]) for tensor in parts.network]
    graph = graph_of_tensors(f"{path.name}:{part}" if part else path.name, network)
    return replace(graph, notes=(*_notes(path, part, name, parts), *graph.notes))


def _read(path: Path, trust: bool) -> tuple[list[StoredTensor], dict[str, nn.Module]]:
    """Return all the tensors of one file, and its pickled models by their names."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ValueError(f"{path} only points to its data in Git LFS; run `git lfs pull`")
    if path.suffix.lower() == ".safetensors":
        return _sorted_by_name(read_safetensors(path)), {}
    from summarize.loaders.checkpoints.pickles import read_pickle  # which imports torch

    return read_pickle(path, trust=trust)


def _read_shards(index: Path, trust: bool) -> list[StoredTensor]:
    try:
        weight_map = json.loads(index.read_bytes())["weight_map"]
        shards = {name: index.parent / name for name in weight_map.values()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{index} is damaged, or not an index of shards") from None
    if missing := [name for name, shard in shards.items() if not shard.is_file()]:
        raise ValueError(f"{index} lists shards that are not beside it: {listing(missing, 2)}")
    found = {tensor.name: tensor for shard in shards.values() for tensor in _read(shard, trust)[0]}
    if name := min(weight_map.keys() - found.keys(), default=None):
        raise ValueError(
            f"{shards[weight_map[name]]} lacks {name!r}, which {index.name} puts there"
        )
    # Each shard is unmapped once it is read, so the next one may get the same addresses.
    return _sorted_by_name(
        [replace(t, storage_id=(weight_map.get(t.name), t.storage_id)) for t in found.values()]
    )


def _sorted_by_name(tensors: list[StoredTensor]) -> list[StoredTensor]:
    """Sort tensors from a format that keeps no useful order. Layer 2 comes before layer 10."""
    return sorted(tensors, key=lambda t: re.sub(r"\d+", lambda n: n[0].zfill(12), t.name))


def _select(path: Path, part: str, tensors: list[StoredTensor]) -> list[StoredTensor]:
    """The tensors under the name `part`, with that prefix taken off their keys."""
    inside = [tensor for tensor in tensors if is_within(tensor.name, part)]
    if not inside:
        names = (tensor.name.partition(".")[0] for tensor in tensors)
        raise ValueError(f"{path} has no part `{part}`; it has {listing(names, 8)}")
    return [replace(tensor, keys=_without_prefix(tensor.keys, f"{part}.")) for tensor in inside]


def _without_prefix(keys: tuple[str, ...], prefix: str) -> tuple[str, ...]:
    """Take a dotted prefix off the keys. It may end inside a key, since keys have dots too."""
    first, *rest = keys
    while rest and len(prefix) > len(first):
        prefix = prefix[len(first) + 1 :]
        first, *rest = rest
    return (first[len(prefix) :] or first, *rest)


def _common_keys(tensors: list[StoredTensor]) -> list[str]:
    """The path to the innermost dict or list that holds all these tensors."""
    common = []
    for keys in zip(*(tensor.keys[:-1] for tensor in tensors)):
        if len(set(keys)) > 1:
            break
        common.append(keys[0])
    return common


def _notes(path: Path, part: str, network_name: str, parts: Parts) -> Iterator[Message]:
    shard = re.search(r"-0*(\d+)-of-0*(\d+)\.", path.name)
    if shard and shard[2] != "1":
        index = path.name.replace(shard[0], ".") + ".index.json"
        note = f"This is only shard {shard[1]} of {shard[2]}. For the whole model, open {index}."
        yield Message("source", note)
    sentences = []
    if network_name:
        sentences.append(f"This is `{network_name}`.")
    if parts.rest:
        sentences.append(f"Left out: {listing(_outermost(parts.rest, parts.network), 6)}.")
    if sentences:
        yield Message("source", " ".join(sentences))
    for name, tensors in parts.copies.items():
        count = sum(weight.count for weight in graph_of_tensors("", tensors).distinct_weights())
        yield Message(
            "source",
            f"`{name}` is a copy, such as an average, and is not counted. It has {count:,} "
            f"parameters: open {path.name}:{join_path(part, name)} to see it.",
        )


def _outermost(tensors: list[StoredTensor], network: list[StoredTensor]) -> Iterator[str]:
    """For each tensor, yield the shortest prefix of its name that no part of the network has."""
    taken = {prefix for tensor in network for prefix in lineage(tensor.name)} | {""}
    for tensor in tensors:
        free = [prefix for prefix in lineage(tensor.name) if prefix not in taken]
        yield min(free, key=len, default=tensor.name)
