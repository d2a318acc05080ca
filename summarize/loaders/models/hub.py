"""Models that are built from their configuration alone, with no weights and no remote code."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from summarize.loaders.models.adapters import with_adapter
from summarize.loaders.models.builders import from_diffusers, from_timm, from_transformers
from summarize.loaders.models.loaded import Built
from summarize.loaders.models.repository import ADAPTER, CONFIGURATIONS, MODEL, PIPELINE, Repository

_DENOISERS = ("unet", "transformer", "prior", "decoder")


def from_hub(name: str, settings: dict[str, Any]) -> Built:
    repository = Repository(name)
    file, config = repository.first_of(CONFIGURATIONS)
    if file == ADAPTER:
        return _adapted(name, config, settings)
    if file == PIPELINE:
        return _denoiser(repository.name, config, settings)
    if "_class_name" in config:
        return from_diffusers(name, config, settings)
    if "architecture" in config and "model_type" not in config:
        source = "local-dir" if repository.is_local else "hf-hub"
        return from_timm(f"{source}:{repository.name}", settings)
    return from_transformers(name, config, settings)


def _adapted(name: str, adapter: dict[str, Any], settings: dict[str, Any]) -> Built:
    settings = dict(settings)
    base = settings.pop("base_model_name_or_path", adapter.get("base_model_name_or_path"))
    advice = "name it with --arg base_model_name_or_path=NAME"
    if not base:
        raise ValueError(f"the adapter {name} does not say which model it is for; {advice}")
    try:
        _, config = Repository(base).first_of([MODEL])
    except ValueError as error:
        raise ValueError(f"the adapter's base model is missing: {error}; {advice}") from error
    return with_adapter(
        from_transformers(base, config, settings, adapter.get("task_type")), adapter
    )


def _denoiser(name: str, index: dict[str, Any], settings: dict[str, Any]) -> Built:
    parts = [
        part
        for part, kind in index.items()
        if isinstance(kind, list) and kind[:1] != [None]
        if not any(word in part for word in ("tokenizer", "scheduler", "extractor", "processor"))
    ]
    main = next((part for part in _DENOISERS if part in parts), None)
    if main is None:
        raise ValueError(f"{name} is a pipeline; add a part to its name: /{', /'.join(parts)}")
    built = from_hub(f"{name}/{main}", settings)
    others = ", ".join(f"/{part}" for part in parts if part != main)
    note = f"This is one step of the pipeline's {main}."
    note += f" For another part, add to the name: {others}." * bool(others)
    return replace(built, notes=(note, *built.notes))
