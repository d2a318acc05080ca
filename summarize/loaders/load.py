"""Load a target of any kind: its model, or a summary if it holds no model that can run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from summarize.loaders.models.imports import importable
from summarize.loaders.models.loaded import LoadedModel
from summarize.loaders.target import Target
from summarize.records import saved
from summarize.records.graph import Graph
from summarize.records.messages import Term, error_with_terms
from summarize.records.view_options import ViewOptions


class LoadedSummary(NamedTuple):
    """What a saved summary or a file of weights gives: a graph to show, and no model to run."""

    target: Target
    graph: Graph
    options: ViewOptions


@contextmanager
def open_target(
    target: Target, settings: Mapping[str, object] | None = None, *, trust: bool = False
) -> Iterator[LoadedModel | LoadedSummary]:
    """Yield the target's model, or its summary if it has no model.

    `settings` go to the model's constructor or configuration. `trust` allows a file that can run
    code as it loads. The user's code finds its own modules until the block ends, as a `forward`
    may import one.
    """
    with importable(target.path) if target.kind == "code" else nullcontext():
        yield _load(target, dict(settings or {}), trust)


def _load(target: Target, settings: dict[str, object], trust: bool) -> LoadedModel | LoadedSummary:
    # A loader is imported when it is needed: most files need no torch, and a model no file reader.
    if target.kind == "code":
        from summarize.loaders.models.code import from_code

        return from_code(target.source, target.path, target.name, settings)
    if target.kind == "timm":
        from summarize.loaders.models.timm_models import from_timm

        return from_timm(target.source, settings)
    if target.kind == "hub":
        from summarize.loaders.models.hub import from_hub

        return from_hub(target.source, settings)
    loaded = _load_file(target, trust)
    if settings and isinstance(loaded, LoadedModel):
        text = f"{target} holds a finished model, so it takes no "
        raise error_with_terms(ValueError, text, Term("settings", "--arg"))
    return loaded


def _load_file(target: Target, trust: bool) -> LoadedModel | LoadedSummary:
    from summarize.loaders.checkpoints import load_checkpoint
    from summarize.loaders.checkpoints.formats import is_shard_index

    path, part = Path(target.source), target.name
    if not path.exists():
        raise ValueError(
            f"there is no file {path}; a model is written package.module:name, file.py:name, "
            "timm:NAME or hf:OWNER/NAME"
        )
    if path.suffix.lower() != ".json" or is_shard_index(path):
        found = load_checkpoint(path, part, trust=trust)
        return LoadedSummary(target, found, ViewOptions()) if isinstance(found, Graph) else found
    if part:
        how = Term(f"pass focus={part!r}", f"write {path} --focus {part}")
        raise error_with_terms(ValueError, "for a part of a saved summary, ", how)
    return LoadedSummary(target, *saved.read(path))
