"""Putting the copy of a model in train or eval mode.

Some modules use the name `train` or `eval` for something else. On ultralytics' YOLO, `train`
launches a training run. A method whose signature is not torch's is never called.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from torch import nn

from summarize.records.messages import Message
from summarize.records.units import listing

# Names that overrides of `train` have for torch's `mode`.
_NAMES_OF_THE_FLAG = ("mode", "training", "train", "is_train", "is_training", "flag")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def set_mode(
    model: nn.Module, all_modules: Iterable[nn.Module], *, training: bool
) -> list[Message]:
    """Call a copy's own `train()` or `eval()`. Returns a note if any method was passed over."""
    passed_over: list[str] = []
    for module in all_modules:
        for name, is_torchs in (("train", _is_torchs_train), ("eval", _is_torchs_eval)):
            is_overridden = getattr(type(module), name) is not getattr(nn.Module, name)
            if (is_overridden or name in vars(module)) and not is_torchs(getattr(module, name)):
                inherited = [
                    vars(base)[name] for base in type(module).__mro__ if name in vars(base)
                ]
                method = next(filter(is_torchs, inherited))
                vars(module)[name] = functools.partial(_call_noting, passed_over, module, method)
    with suppress(NotImplementedError):  # an exported model refuses
        switch_mode(model, training=training)
    if not passed_over:
        return []
    names = listing(dict.fromkeys(passed_over))
    text = f"{names} does not have torch's signature, so the mode was set without calling it."
    return [Message("mode", text)]


def switch_mode(module: nn.Module, *, training: bool) -> None:
    if training:
        module.train(True)
    else:
        module.eval()


def _call_noting(
    passed_over: list[str], module: nn.Module, method: Any, /, *args: Any, **kwargs: Any
) -> Any:
    passed_over.append(f"{type(module).__name__}.{method.__name__}")
    return method(module, *args, **kwargs)


def _is_torchs_train(method: object) -> bool:
    """Whether it takes the flag first, and needs nothing else."""
    parameters = _parameters(method)
    if not parameters:
        return False
    flag, *others = parameters
    if flag.kind is flag.VAR_POSITIONAL:  # it may hand all its arguments to `super().train`
        return {"super", "train"} <= set(getattr(getattr(method, "__code__", None), "co_names", ()))
    if flag.name not in _NAMES_OF_THE_FLAG:
        return False
    is_a_flag = flag.default is flag.empty or isinstance(flag.default, bool)
    return is_a_flag and all(p.default is not p.empty or p.kind in _VARIADIC for p in others)


def _is_torchs_eval(method: object) -> bool:
    return _parameters(method) == []


def _parameters(method: object) -> list[inspect.Parameter] | None:
    if not callable(method):
        return None
    return [p for p in inspect.signature(method).parameters.values() if p.name != "self"]
