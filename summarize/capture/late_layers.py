"""Layers that a model builds while it runs, which is nearly always a slip."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from summarize.capture.model_copy import ModelCopy
from summarize.capture.recording.callsite import current_user_line
from summarize.records import symptoms
from summarize.records.messages import (
    Message,
)

_CONSEQUENCES = {  # by whether the model keeps the layer
    False: "Each call gets new random weights, which are not counted, trained or saved.",
    True: "An optimizer that is made before the first call does not hold its weights.",
}


@contextmanager
def layers_built(twin: ModelCopy, model: nn.Module, notes: list[Message]) -> Iterator[None]:
    """Adds to the notes on leaving, even after an error."""
    places: dict[nn.Module, str] = {}
    thread = threading.get_ident()

    def notice(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        is_new = id(module) not in twin.originals and parameter is not None
        if is_new and threading.get_ident() == thread:
            line = current_user_line()
            places.setdefault(module, line.place if line else "")

    try:
        with register_module_parameter_registration_hook(notice):
            yield
    finally:
        kept = set(model.modules()) if places else set()
        for is_kept, layer in {layer in kept: layer for layer in reversed(places)}.items():
            what = " at ".join(filter(None, (type(layer).__name__, places[layer])))
            notes.append(
                Message(
                    "built_in_forward",
                    f"A layer is built inside `forward`: {what}. ",
                    f"{_CONSEQUENCES[is_kept]} Build it in `__init__`.",
                )
            )


def stray_layer(error: Exception) -> str:
    """The name of torch's layer that was taken for a tensor, as the result of `nn.ReLU(x)` is."""
    layers = symptoms.types_instead_of_a_tensor(error).intersection(nn.modules.__all__)
    return min(layers, default="")
