"""Models of timm, transformers and diffusers, on the meta device."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from summarize.capture.inputs import parameters_of, positional_names
from summarize.loaders.models.loaded import Built
from summarize.loaders.models.quantization import mark_quantized
from summarize.process.libraries import library
from summarize.records import symptoms

# Others need a GPU to be built, or name kernels on the hub, which are remote code.
_OWN_KERNELS = {
    "attn_implementation": ("eager", "sdpa"),
    "experts_implementation": ("eager", "grouped_mm", "batched_mm"),
}
_FOR_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_MEDIA_TOKEN = r"(image|video|audio)_token_(id|index)"


class _KeepIntegers(TorchFunctionMode):
    """A stride or a padding that a layer keeps in a tensor would lose its value on `meta`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_integer = func is torch.tensor and args and type(args[0]) is int
        return func(*args, **(kwargs or {}) | ({"device": "cpu"} if is_integer else {}))


def from_timm(name: str, settings: dict[str, Any]) -> Built:
    timm = library("timm")
    if ":" not in name and not timm.is_model(name):
        near = difflib.get_close_matches(name, timm.list_models())
        raise ValueError(f"timm has no model {name!r}" + f"; try {', '.join(near)}" * bool(near))
    try:
        with torch.device("meta"):
            model = timm.create_model(name, **settings)
    except (NotImplementedError, RuntimeError):  # a few compute their widths with tensors
        model = timm.create_model(name, **settings)
    channels, *size = model.pretrained_cfg["input_size"]
    size = settings.get("img_size", size)
    size = [size, size] if isinstance(size, int) else size
    shape = (1, settings.get("in_chans", channels), *size)
    return Built(model, True, {positional_names(model, 1)[0]: shape})


def from_diffusers(name: str, saved: dict[str, Any], settings: dict[str, Any]) -> Built:
    diffusers = library("diffusers")
    kind = _class_in(diffusers, [saved["_class_name"]], diffusers.ModelMixin)
    if kind is None:
        raise ValueError(
            f"{name} holds a {saved['_class_name']}, which is no model of diffusers "
            f"{diffusers.__version__}, and summarize runs no remote code"
        )
    _refuse_typos(name, settings.keys() - parameters_of(kind.__init__).keys())
    saved = dict(saved)
    quantization = saved.pop("quantization_config", None)
    with torch.device("meta"):
        model = kind.from_config(saved, **settings)
    return Built(model, True, notes=mark_quantized(model, quantization), declaring=model)


def from_transformers(
    name: str, saved: dict[str, Any], settings: dict[str, Any], task: str | None = None
) -> Built:
    """`task` is peft's name for the head that it is to have."""
    transformers = library("transformers")
    kernels, notes = _kernels(saved | settings)
    others = {key: value for key, value in settings.items() if key not in kernels}
    config = _configuration(name, saved, others)
    for key, kernel in kernels.items():
        setattr(config, f"_{key}", kernel)
    _bring_media_tokens_into_vocabulary(config)
    named = config.architectures or ()
    kind = _class_in(transformers, named, transformers.PreTrainedModel)
    auto = getattr(transformers, _FOR_TASKS.get(task or "", "AutoModel"))
    # A model that generates is loaded by its own class, which may have towers that `auto` lacks.
    has_the_head = kind and (
        task not in _FOR_TASKS or (task.endswith("LM") and kind.can_generate())
    )
    with torch.device("meta"), _KeepIntegers():
        if kind and has_the_head:
            model = kind._from_config(config)
        else:
            model = auto.from_config(config, trust_remote_code=False)
    if named and not kind and not task:
        notes += (
            f"transformers {transformers.__version__} has no {', '.join(named)}, so this is "
            f"{type(model).__name__}, without any head that it adds.",
        )
    notes += mark_quantized(model, getattr(config, "quantization_config", None))
    return Built(model, True, notes=notes, declaring=model)


def _configuration(name: str, saved: dict[str, Any], settings: dict[str, Any]) -> Any:
    with TemporaryDirectory() as folder:  # only its reader knows transformers' older formats
        Path(folder, "config.json").write_text(json.dumps(saved), encoding="ascii")
        try:
            config, unknown = library("transformers").AutoConfig.from_pretrained(
                folder, trust_remote_code=False, return_unused_kwargs=True, **settings
            )
        except Exception as error:  # its validators raise classes of their own
            reason = " ".join(str(error).replace(folder, name).strip().split("\n\n")[0].split())
            if symptoms.needs_remote_code(error):
                reason = "it needs code of its own, and summarize runs no remote code"
            raise ValueError(f"cannot read the configuration of {name}: {reason}") from error
    _refuse_typos(name, settings.keys() & unknown.keys())
    config.name_or_path = name
    return config


def _bring_media_tokens_into_vocabulary(config: Any) -> None:
    """Which token stands for an image changes no figure, but one that has no embedding fails."""
    size = getattr(config.get_text_config(), "vocab_size", None) or 0
    names = [name for name in vars(config) if re.fullmatch(_MEDIA_TOKEN, name)]
    for spare, name in zip(reversed(range(size)), names):
        token = getattr(config, name)
        if token is None or (isinstance(token, int) and not 0 <= token < size):
            setattr(config, name, spare)


def _kernels(asked: dict[str, Any]) -> tuple[dict[str, str | None], tuple[str, ...]]:
    """None stands for transformers' default."""
    kernels, notes = {}, []
    for key, own in _OWN_KERNELS.items():
        kernel = asked.get(key, asked.get(f"_{key}"))
        kernels[key] = kernel if kernel in own else None
        if kernel and kernel not in own:
            notes.append(
                f"{key} is {kernel}, which is not one of torch's own ({', '.join(own)}), so "
                "transformers' default stands in for it. The memory may differ."
            )
    return kernels, tuple(notes)


def _class_in(package: Any, names: Iterable[str], base: type) -> Any:
    found = (getattr(package, str(name), None) for name in names)
    return next((kind for kind in found if isinstance(kind, type) and issubclass(kind, base)), None)


def _refuse_typos(name: str, typos: set[str]) -> None:
    if typos:
        raise ValueError(f"the configuration of {name} has no setting {', '.join(sorted(typos))}")
