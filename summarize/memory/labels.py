"""Labels for a model that computes its own loss from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from summarize.capture.inputs import parameters_of
from summarize.engine.tensors.meta import Shape

KINDS = ("the likelier classes", "the other classes", "numbers")
NAMES = ("labels", "targets")
_SEQUENCES = ("decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds")


def labels_argument(model: nn.Module, step: Callable[..., object] | None) -> str | None:
    """Its name, if the step has one, or can hand the model's on."""
    inner: Any = model
    if hasattr(type(model), "get_base_model"):  # peft's wrappers take any argument
        inner = inner.get_base_model()
    name = next((name for name in _arguments_of(inner.forward) if name in NAMES), None)
    taken = _arguments_of(step) if step else ["**"]
    return next((own for own in taken if own in NAMES), name if "**" in taken else None)


def usual_labels(arguments: dict[str, Any]) -> dict[str, tuple[Shape, torch.dtype]]:
    """In the order to try them: a class for each token, example or pixel, or a target number."""
    tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor) and x.dim()}
    name = next(name for name in (*_SEQUENCES, *tensors) if name in tensors)
    shape = tuple(tensors[name].shape)
    is_text = name in _SEQUENCES or not tensors[name].is_floating_point()
    shapes = [shape[:2], shape[:1]] if is_text else [shape[:1], (shape[0], *shape[2:])]
    return dict(zip(KINDS, [*((s, torch.int64) for s in shapes), (shape[:1], torch.float32)]))


def _arguments_of(function: Any) -> list[str]:
    parameters = parameters_of(function).values()
    return ["**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters]
