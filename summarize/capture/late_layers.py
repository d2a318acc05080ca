"""Layers that a model builds while it runs, which is nearly always a mistake."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from summarize.capture.model_copy import ModelCopy
from summarize.capture.recording.source_lines import current_line
from summarize.records.messages import Message
from summarize.records.source_line import SourceLine

_IF_KEPT = "An optimizer that is made before the first call does not hold its weights."
_IF_DROPPED = "Each call gets new random weights, which are not counted, trained or saved."


@contextmanager
def noting_layers_built(copy: ModelCopy, model: nn.Module, notes: list[Message]) -> Iterator[None]:
    """Add to the notes if the block builds a layer with weights, even if it then fails."""
    built: dict[nn.Module, SourceLine | None] = {}
    thread = threading.get_ident()

    def notice(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        is_new = id(module) not in copy.originals and parameter is not None
        if is_new and threading.get_ident() == thread:
            built.setdefault(module, current_line())

    try:
        with register_module_parameter_registration_hook(notice):
            yield
    finally:
        held = set(model.modules()) if built else set()
        kept = [layer for layer in built if layer in held]
        dropped = [layer for layer in built if layer not in held]
        for layers, consequence in ((kept, _IF_KEPT), (dropped, _IF_DROPPED)):
            if layers:
                notes.append(_note(layers[0], built[layers[0]], consequence))


def _note(layer: nn.Module, line: SourceLine | None, consequence: str) -> Message:
    what = f"{type(layer).__name__} at {line.place}" if line else type(layer).__name__
    text = f"A layer is built inside `forward`: {what}. {consequence} Build it in `__init__`."
    return Message("built_in_forward", text)
