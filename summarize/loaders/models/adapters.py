"""A base model with the adapter of peft that a folder describes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from summarize.loaders.models.loaded import Built
from summarize.process.libraries import library


def with_adapter(base: Built, saved: dict[str, Any]) -> Built:
    """The adapter is trainable, as it was before saving froze it."""
    peft = library("peft")
    if saved.get("peft_type") not in peft.PEFT_TYPE_TO_CONFIG_MAPPING:
        raise ValueError(f"peft {peft.__version__} has no adapter of type {saved.get('peft_type')}")
    # Other ways to initialize read the base model's weights, or a tokenizer.
    plain = {"init_lora_weights": True, "prompt_tuning_init": "RANDOM", "inference_mode": False}
    saved = saved | {key: value for key, value in plain.items() if key in saved}
    config = peft.PeftConfig.from_peft_type(**saved)
    config.base_model_name_or_path = base.model.name_or_path
    with torch.device("meta"):
        return replace(base, model=peft.get_peft_model(base.model, config))
