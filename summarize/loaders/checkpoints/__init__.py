"""Files of weights: the network in them, and notes on what else they hold."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from summarize.loaders.checkpoints import safetensors
from summarize.loaders.checkpoints.parts import Parts, divided
from summarize.loaders.checkpoints.stored import Stored
from summarize.loaders.checkpoints.tree import graph_of_tensors
from summarize.loaders.models.loaded import Built
from summarize.records.graph import Graph, is_within, join_path, lineage
from summarize.records.messages import Message
from summarize.records.units import listing

_LFS_POINTER = b"version https://git-lfs"


def is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json" and ".index." in path.name


def open_checkpoint(path: Path, part: str, *, trust: bool) -> Built | Graph:
    """The model if the file holds a whole one. With a `part`, only what is below that name."""
    tensors, whole = (_shards(path, trust), {}) if is_index(path) else _contents(path, trust)
    if part in whole:
        return Built(whole[part], is_fresh=False)
    if not tensors:
        raise ValueError(f"{path} holds no tensors")
    parts = divided(_below(path, part, tensors) if part else tensors)
    if not parts.network:
        raise ValueError(f"{path} holds no network, only {listing(_outermost(parts.rest, []))}")
    levels = zip(*(tensor.keys[:-1] for tensor in parts.network))
    taken = tuple(keys[0] for keys in takewhile(lambda keys: len(set(keys)) == 1, levels))
    name = ".".join(taken)
    if not part and name in whole:
        copies = {copy: some for copy, some in parts.copies.items() if not is_within(copy, name)}
        rest = [tensor for tensor in parts.rest if not is_within(tensor.name, name)]
        beside = _notes(path, part, name, Parts(parts.network, copies, rest))
        return Built(whole[name], is_fresh=False, notes=tuple(beside))
    network = [replace(tensor, keys=tensor.keys[len(taken) :]) for tensor in parts.network]
    graph = graph_of_tensors(f"{path.name}:{part}" if part else path.name, network)
    notes = [Message("source", note) for note in _notes(path, part, name, parts)]
    return replace(graph, notes=(*notes, *graph.notes))


def _contents(path: Path, trust: bool) -> tuple[list[Stored], dict[str, Any]]:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ValueError(f"{path} only points to its data in Git LFS; run `git lfs pull`")
    if path.suffix.lower() == ".safetensors":
        return _in_order(safetensors.tensors_of(path)), {}
    from summarize.loaders.checkpoints.pickles import contents_of

    return contents_of(path, trust=trust)


def _shards(index: Path, trust: bool) -> list[Stored]:
    try:
        places = json.loads(index.read_bytes())["weight_map"]
        files = {name: index.parent / name for name in dict.fromkeys(places.values())}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{index} is damaged, or not an index of shards") from None
    if missing := [name for name, file in files.items() if not file.is_file()]:
        raise ValueError(f"{index} lists shards that are not beside it: {listing(missing, 2)}")
    found = {t.name: t for file in files.values() for t in _contents(file, trust)[0]}
    if name := min(places.keys() - found.keys(), default=None):
        raise ValueError(f"{files[places[name]]} lacks {name!r}, which {index.name} puts there")
    # Each shard is unmapped once it is read, so its addresses can come again.
    return _in_order([replace(t, memory=(places.get(t.name), t.memory)) for t in found.values()])


def _in_order(tensors: list[Stored]) -> list[Stored]:
    """For formats that keep no useful order. This one puts layer 2 before layer 10."""
    return sorted(tensors, key=lambda t: re.sub(r"\d+", lambda n: n[0].zfill(12), t.name))


def _below(path: Path, part: str, tensors: list[Stored]) -> list[Stored]:
    def shortened(tensor: Stored) -> Stored:
        keys, left = list(tensor.keys), len(part) + 1
        while len(keys) > 1 and left > len(keys[0]):
            left -= len(keys.pop(0)) + 1
        return replace(tensor, keys=(keys[0][left:] or keys[0], *keys[1:]))

    if inside := [shortened(tensor) for tensor in tensors if is_within(tensor.name, part)]:
        return inside
    names = (tensor.name.partition(".")[0] for tensor in tensors)
    raise ValueError(f"{path} has no part `{part}`; it has {listing(names, 8)}")


def _notes(path: Path, part: str, taken: str, parts: Parts) -> Iterator[str]:
    shard = re.search(r"-0*(\d+)-of-0*(\d+)\.", path.name)
    if shard and shard[2] != "1":
        index = path.name.replace(shard[0], ".") + ".index.json"
        yield f"This is only shard {shard[1]} of {shard[2]}. For the whole model, open {index}."
    rest = _outermost(parts.rest, parts.network)
    said = [f"This is `{taken}`."] if taken else []
    said += [f"Left out: {listing(rest, 6)}."] if rest else []
    if said:
        yield " ".join(said)
    for name, tensors in parts.copies.items():
        count = sum(weight.count for weight in graph_of_tensors("", tensors).distinct_weights())
        yield (
            f"`{name}` is a copy, such as an average, and is not counted. It has {count:,} "
            f"parameters: open {path.name}:{join_path(part, name)} to see it."
        )


def _outermost(rest: list[Stored], network: list[Stored]) -> list[str]:
    """The shortest names that stand for these tensors, and for none of the network."""
    shared = {name for tensor in network for name in lineage(tensor.name)} | {""}
    return [
        next((name for name in reversed(list(lineage(t.name))) if name not in shared), t.name)
        for t in rest
    ]
