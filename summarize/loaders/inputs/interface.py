"""What a model of transformers or diffusers says of its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from inspect import Parameter
from typing import Any, Literal

from summarize.capture.inputs import parameters_of

Medium = Literal["text", "image", "video", "audio"]

_ARGUMENTS: dict[Medium, str] = {
    "text": r"(\w+_)?input_ids",
    "video": r"pixel_values_videos",
    "image": r"(\w+_)?pixel_values(_images)?|(flattened|image)_patches",
    "audio": r"(audio_)?input_(values|features)|audio_mel",
}
_SUB_CONFIGS: dict[Medium, str] = {
    "text": "text|language|decoder",
    "image": "vis|image|backbone|^encoder",
    "video": "video|vis|backbone|^encoder",
    "audio": "audio|speech|^encoder",
}
_CONDITIONS = ("timestep", "encoder_hidden_states", "pooled_projections")  # of diffusion models
_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def medium_of(argument: str) -> Medium | None:
    return next((m for m, names in _ARGUMENTS.items() if re.fullmatch(names, argument)), None)


class Declared:
    """`required` are the arguments that have no default."""

    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.config
        self.is_of_diffusers = not hasattr(model, "main_input_name")
        named = [p for p in parameters_of(model.forward).values() if p.kind not in _STARRED]
        self.arguments = [p.name for p in named]
        self.required = [p.name for p in named if p.default is p.empty]

    @cached_property
    def leading(self) -> list[str]:
        """The inputs that sizes without a name stand for, in that order."""
        names = [getattr(self.model, "main_input_name", None)]
        if hasattr(self.model, "get_text_features") and hasattr(self.model, "get_image_features"):
            names = ["input_ids", "pixel_values"]
        if self.setting("is_encoder_decoder") or "encoder_outputs" in self.arguments:
            names.append("decoder_input_ids")
        return [name for name in names if name in self.arguments]

    @cached_property
    def main(self) -> list[str]:
        """Those, the required ones, and one for each tower."""
        media = [name for name in self.arguments if medium_of(name) in ("image", "audio")]
        if not any(medium_of(name) == "image" for name in media):
            media += [name for name in self.arguments if medium_of(name) == "video"]
        names = [*self.leading, *self.required, "input_ids", *media]
        if self.is_of_diffusers:
            names += _CONDITIONS
        return [name for name in dict.fromkeys(names) if name in self.arguments] or self.arguments[
            :1
        ]

    def setting(self, names: str, medium: Medium | None = None) -> Any:
        """The first of these that is set, in the medium's own configurations or else at the top."""
        return next(self.settings(names, medium), None)

    def settings(self, names: str, medium: Medium | None = None) -> Iterator[Any]:
        for config in self._configs(self.config, medium):
            values = (getattr(config, name, None) for name in names.split())
            yield from (value for value in values if value is not None)

    def _configs(self, config: Any, medium: Medium | None) -> Iterator[Any]:
        inner = [
            value
            for key, value in vars(config).items()
            if medium and hasattr(value, "to_dict") and re.search(_SUB_CONFIGS[medium], key)
        ]
        yield from inner
        yield config
        for value in inner:
            yield from (deeper for deeper in self._configs(value, medium) if deeper is not value)

    @cached_property
    def width(self) -> int | None:
        """Of the text's embeddings, which is what an image is turned into."""
        width: int | None = self.setting("hidden_size d_model", "text")
        return width

    def token_for(self, medium: Medium) -> int | None:
        """What stands in the text for a piece of this medium."""
        token = self.setting(f"{medium}_token_id {medium}_token_index {medium}_patch_id", medium)
        return token if isinstance(token, int) else None

    @cached_property
    def plain_token(self) -> int:
        """One that means nothing special."""
        settings = (vars(config) for config in self._configs(self.config, "text"))
        special = [
            v for some in settings for key, v in some.items() if re.search("_id|_index", key)
        ]
        return next(token for token in range(3, 100) if token not in special)
