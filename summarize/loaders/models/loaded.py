"""The record that every loader of models returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from summarize.records.messages import Message

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class LoadedModel:
    """A model, with what its loader knows about how to run it."""

    model: nn.Module
    # Whether we called its constructor. If so, nobody chose its `training` flags.
    is_new: bool
    # The input shapes that its library recommends, by the names of the arguments of `forward`.
    default_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    notes: tuple[Message, ...] = ()
    # The model of transformers or diffusers, without peft's wrapper. Inputs are guessed from it.
    hf_model: nn.Module | None = None
