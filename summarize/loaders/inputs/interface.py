"""What a model of transformers or diffusers reveals about its inputs, without being run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from inspect import Parameter
from typing import Any, Literal

from torch import nn

from summarize.capture.inputs import parameters_of

Modality = Literal["text", "image", "video", "audio"]

_ARGUMENT_NAMES: dict[Modality, str] = {
    "text": r"(\w+_)?input_ids",
    "video": r"pixel_values_videos",
    "image": r"(\w+_)?pixel_values(_images)?|(flattened|image)_patches",
    "audio": r"(audio_)?input_(values|features)|audio_mel",
}
_SUB_CONFIG_NAMES: dict[Modality, str] = {
    "text": "text|language|decoder",
    "image": "vis|image|backbone|^encoder",
    "video": "video|vis|backbone|^encoder",
    "audio": "audio|speech|^encoder",
}
_DIFFUSION_CONDITIONS = ("timestep", "encoder_hidden_states", "pooled_projections")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def modality_of(argument: str) -> Modality | None:
    """The kind of data that an argument of `forward` takes, if its name tells."""
    for modality, pattern in _ARGUMENT_NAMES.items():
        if re.fullmatch(pattern, argument):
            return modality
    return None


class ModelInterface:
    """The arguments of a model's `forward`, and the settings in its `config`."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.is_diffusers = not hasattr(model, "main_input_name")
        named = [p for p in parameters_of(model.forward).values() if p.kind not in _VARIADIC]
        self.arguments = [p.name for p in named]
        self.required = [p.name for p in named if p.default is p.empty]

    @cached_property
    def main_inputs(self) -> list[str]:
        """The arguments that sizes without a name stand for, in that order."""
        names = [getattr(self.model, "main_input_name", None)]
        if hasattr(self.model, "get_text_features") and hasattr(self.model, "get_image_features"):
            names = ["input_ids", "pixel_values"]
        if self.setting("is_encoder_decoder") or "encoder_outputs" in self.arguments:
            names.append("decoder_input_ids")
        return [name for name in names if name in self.arguments]

    @cached_property
    def likely_inputs(self) -> list[str]:
        """The arguments to pass at first: the main and required ones, and one for each tower."""
        media = [name for name in self.arguments if modality_of(name) in ("image", "audio")]
        if not any(modality_of(name) == "image" for name in media):
            media += [name for name in self.arguments if modality_of(name) == "video"]
        names = [*self.main_inputs, *self.required, "input_ids", *media]
        if self.is_diffusers:
            names += _DIFFUSION_CONDITIONS
        accepted = [name for name in dict.fromkeys(names) if name in self.arguments]
        return accepted or self.arguments[:1]

    def setting(self, names: str, modality: Modality | None = None) -> Any:
        """The first value that `settings` finds, or None."""
        return next(self.settings(names, modality), None)

    def settings(self, names: str, modality: Modality | None = None) -> Iterator[Any]:
        """Yield the value of each of the space-separated `names` that is set.

        With a modality, its sub-configurations, such as `vision_config`, are searched first.
        """
        for config in _configs(self.model.config, modality):
            values = (getattr(config, name, None) for name in names.split())
            yield from (value for value in values if value is not None)

    def placeholder_token(self, modality: Modality) -> int | None:
        """The id of the token that stands in the text for a piece of an image, video or sound."""
        names = f"{modality}_token_id {modality}_token_index {modality}_patch_id"
        token = self.setting(names, modality)
        return token if isinstance(token, int) else None

    @cached_property
    def ordinary_token(self) -> int:
        """The id of a token that the configuration gives no special meaning."""
        special = [
            value
            for config in _configs(self.model.config, "text")
            for key, value in vars(config).items()
            if re.search("_id|_index", key)
        ]
        return next(token for token in range(3, 100) if token not in special)


def _configs(config: object, modality: Modality | None) -> Iterator[object]:
    """Yield the modality's sub-configurations, then `config`, then those nested more deeply."""
    children = [
        value
        for key, value in vars(config).items()
        if modality and hasattr(value, "to_dict") and re.search(_SUB_CONFIG_NAMES[modality], key)
    ]
    yield from children
    yield config
    for child in children:
        yield from (deeper for deeper in _configs(child, modality) if deeper is not child)
