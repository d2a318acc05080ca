"""A model that the command is to run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Built:
    """`is_fresh` means that the command made the model, so its train flags are nobody's choice.

    `declaring` is the model of transformers or diffusers in it, from which inputs are guessed.
    """

    model: Any
    is_fresh: bool
    usual_inputs: dict[str, tuple[int, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    declaring: Any = None
