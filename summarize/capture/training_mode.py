"""Putting the copy of a model in train or eval mode.

Some modules use the name `train` or `eval` for something else. On ultralytics' YOLO, `train`
launches a training run. A method whose signature is not torch's is never called.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress

from torch import nn

_TORCHS_PARAMETERS = {"train": ["mode"], "eval": []}


def set_mode(model: nn.Module, all_modules: Iterable[nn.Module], *, training: bool) -> None:
    """Call a copy's own `train()` or `eval()`, once none of its modules can launch anything."""
    for module in all_modules:
        for name in _TORCHS_PARAMETERS:
            if name in vars(module) or getattr(type(module), name) is not getattr(nn.Module, name):
                _hide_foreign_method(module, name)
    with suppress(NotImplementedError):  # an exported model refuses
        switch_mode(model, training=training)


def switch_mode(module: nn.Module, *, training: bool) -> None:
    if training:
        module.train(True)
    else:
        module.eval()


def _hide_foreign_method(module: nn.Module, name: str) -> None:
    """If the method's signature is not torch's, use the nearest inherited one whose is."""
    if not _has_torchs_signature(getattr(module, name), name):
        inherited = (vars(base)[name] for base in type(module).__mro__ if name in vars(base))
        method = next(method for method in inherited if _has_torchs_signature(method, name))
        vars(module)[name] = functools.partial(method, module)


def _has_torchs_signature(method: Callable[..., object], name: str) -> bool:
    if not callable(method):
        return False
    parameters = inspect.signature(method).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    names = [p.name for p in parameters if p.name != "self" and p.kind not in variadic]
    return names == _TORCHS_PARAMETERS[name]
