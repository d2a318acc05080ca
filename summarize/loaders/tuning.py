"""What people do to a model to make it fit: checkpointing, quantized weights and LoRA."""

from __future__ import annotations

from typing import Any

import torch

from summarize.loaders.models.linear_layers import is_transposed, linear_layers
from summarize.process.libraries import library


def tuned(
    model: Any, *, checkpointing: bool = False, quantize: str | None = None, lora: int = 0
) -> Any:
    if checkpointing:
        _checkpoint(model)
    if quantize:
        _quantize(model, quantize)
    return _with_lora(model, lora) if lora else model


def _checkpoint(model: Any) -> None:
    """By the switch of transformers, diffusers or timm."""
    for name in (
        "activation_checkpointing_enable",
        "gradient_checkpointing_enable",
        "enable_gradient_checkpointing",
        "set_grad_checkpointing",
    ):
        if hasattr(model, name):
            try:
                return getattr(model, name)()  # type: ignore[no-any-return]
            except AssertionError:  # as timm refuses
                break
    raise ValueError(f"{type(model).__name__} has no switch for checkpointing")


def _quantize(model: Any, kind: str) -> None:
    """The whole model is frozen."""
    layers, found = library("bitsandbytes").nn, linear_layers(model)
    if not found:
        raise ValueError(f"{type(model).__name__} has no linear layers to quantize")
    for name, layer in found:
        outputs, inputs = layer.weight.shape[:: -1 if is_transposed(layer) else 1]
        sizes = inputs, outputs, layer.bias is not None
        with torch.device("meta"):
            if kind == "nf4":
                packed = layers.Linear4bit(*sizes, layer.weight.dtype, quant_type="nf4")
            else:
                packed = layers.Linear8bitLt(*sizes, has_fp16_weights=False)
        packed.bias = layer.bias
        model.set_submodule(name, packed)
    model.requires_grad_(False)


def _with_lora(model: Any, rank: int) -> Any:
    """On the layers that peft picks for the model's type, or else on all linear ones."""
    peft = library("peft")
    usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
    targets = usual.get(getattr(getattr(model, "config", None), "model_type", None), "all-linear")
    transposes = any(map(is_transposed, model.modules()))
    config = peft.LoraConfig(r=rank, target_modules=targets, fan_in_fan_out=transposes)
    with torch.device(next(model.parameters()).device):
        return peft.get_peft_model(model, config)
