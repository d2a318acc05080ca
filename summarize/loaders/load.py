"""Load a target of any kind: its model, or a summary if it holds no model that can run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from summarize.loaders.checkpoints import is_shard_index, load_checkpoint
from summarize.loaders.models.loaded import LoadedModel
from summarize.loaders.target import Target
from summarize.records import saved
from summarize.records.graph import Graph
from summarize.records.view_options import ViewOptions


class LoadedSummary(NamedTuple):
    """What a saved summary or a file of weights gives: a graph to show, and no model to run."""

    graph: Graph
    options: ViewOptions


def load_target(
    target: Target,
    settings: Mapping[str, object] | None = None,
    *,
    trust: bool = False,
    checkpointing: bool = False,
    quantize: str | None = None,
    lora: int | None = None,
) -> LoadedModel | LoadedSummary:
    """Return the target's model, or its summary if it has no model.

    `settings` go to the model's constructor or configuration. `trust` allows a file that can run
    code as it loads. The other options change the model as `tuning.tuned` does.
    """
    loaded = _load(target, dict(settings or {}), trust)
    tuning = {"checkpointing": checkpointing, "quantize": quantize, "lora": lora}
    asked = [option for option, value in tuning.items() if value]
    if not asked:
        return loaded
    if isinstance(loaded, LoadedSummary):
        raise ValueError(f"--{asked[0]} needs a model, and {target} holds none")
    from summarize.loaders.tuning import tuned

    model = tuned(loaded.model, checkpointing=checkpointing, quantize=quantize, lora=lora)
    return replace(loaded, model=model)


def _load(target: Target, settings: dict[str, object], trust: bool) -> LoadedModel | LoadedSummary:
    if target.kind == "file":
        return _load_file(Path(target.source), target.name, trust)
    # These import torch, which most files do not need.
    from summarize.loaders.models.builders import from_timm
    from summarize.loaders.models.code import from_code
    from summarize.loaders.models.hub import from_hub

    if target.kind == "code":
        return from_code(target.source, target.name, settings)
    if target.kind == "timm":
        return from_timm(target.source, settings)
    return from_hub(target.source, settings)


def _load_file(path: Path, part: str, trust: bool) -> LoadedModel | LoadedSummary:
    if not path.exists():
        raise ValueError(
            f"there is no file {path}; "
            "a model in code is written package.module:name or file.py:name"
        )
    if path.suffix.lower() != ".json" or is_shard_index(path):
        found = load_checkpoint(path, part, trust=trust)
        return LoadedSummary(found, ViewOptions()) if isinstance(found, Graph) else found
    if part:
        raise ValueError(f"for a part of a saved summary, write {path} --focus {part}")
    return LoadedSummary(*saved.read(path))
