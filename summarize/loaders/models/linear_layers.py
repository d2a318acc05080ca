"""The linear layers of a model, as libraries that quantize or adapt them see them."""

from __future__ import annotations

from typing import Any

from torch import nn


def linear_layers(model: Any) -> list[tuple[str, Any]]:
    """Those that get quantized: like transformers, this leaves the output layer out."""
    heads = {
        module
        for getter in ("get_output_embeddings", "get_classifier")
        for head in [getattr(model, getter, nn.Identity)()]
        if head is not None
        for module in head.modules()
    }
    return [
        (name, layer)
        for name, layer in model.named_modules()
        if name and layer not in heads and (type(layer) is nn.Linear or is_transposed(layer))
    ]


def is_transposed(layer: nn.Module) -> bool:
    return type(layer).__name__ == "Conv1D"  # the linear layer of GPT-2
