"""From a target to a model, or to a summary if there is no model to run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from summarize.loaders.checkpoints import is_index, open_checkpoint
from summarize.loaders.models.code import model_in
from summarize.loaders.models.loaded import Built
from summarize.loaders.target import Target
from summarize.records import saved
from summarize.records.graph import Graph
from summarize.records.view_options import ViewOptions

Saved = tuple[Graph, ViewOptions]


def open_target(target: Target, settings: dict[str, Any], *, trust: bool) -> Built | Saved:
    if target.kind == "code":
        return Built(*model_in(target.place, target.name, settings))
    if target.kind != "file":
        from summarize.loaders.models.builders import from_timm
        from summarize.loaders.models.hub import from_hub

        return (from_timm if target.kind == "timm" else from_hub)(target.place, settings)
    path = Path(target.place)
    if not path.exists():
        raise ValueError(
            f"there is no file {path}; "
            "a model in code is written package.module:name or file.py:name"
        )
    if path.suffix.lower() != ".json" or is_index(path):
        found = open_checkpoint(path, target.name, trust=trust)
        return found if isinstance(found, Built) else (found, ViewOptions())
    if target.name:
        raise ValueError(f"for a part of a saved summary, write {path} --focus {target.name}")
    return saved.read(path)
