"""Finds the key-value cache or recurrent state in a model's output, and the argument for it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple

from torch import Tensor, nn
from torch.jit import ScriptModule

from summarize.engine.tensors.containers import parts_of, tensors_in

_NAME = re.compile(
    r"(?i)(?!use_|.*_position)(.*cache.*|past.*|presents?|mems|.*kvs?"
    r"|(\w*(rnn|lstm|ssm|prev|new|next|init|initial|recurrent|incremental)_)?states?)"
)
_ONLY_AS_AN_ARGUMENT = ("hx", "h", "h0", "hidden", "hidden_state", "carry")


class Cache(NamedTuple):
    """A part of the output, and the argument of `forward` that takes it, if one is known."""

    value: object
    argument: str | None

    @property
    def nbytes(self) -> int:
        """The bytes of its tensors' own elements, leaving out counters."""
        tensors = {id(tensor): tensor for tensor in tensors_in(self.value) if tensor.dim() > 1}
        return sum(prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors.values())


def cache_in(
    output: object,
    model: nn.Module,
    given: Mapping[str, object],
    is_state: Callable[[Tensor], bool] = lambda _: False,
) -> Cache | None:
    """The first part of the output that is a cache, or None.

    A cache is known by its name, by its class, by `is_state`, or because `forward` has an argument
    that could take it back. `given` has the arguments of this call.
    """
    parts = [] if isinstance(output, Tensor) else parts_of(output)
    names, takes_any = _cache_arguments(model) if len(parts) > 1 else ([], False)
    for at, (key, value) in enumerate(parts):
        arguments = [name for name in names if _is_like(value, given.get(name))]
        if takes_any and isinstance(key, str) and _NAME.fullmatch(key):
            arguments.append(key)  # a wrapper hands it on
        cache = Cache(value, key if key in arguments else next(iter(arguments), None))
        if isinstance(key, str):
            found = bool(_NAME.fullmatch(key)) or key in arguments
        elif at == 0:  # the model's result
            found = False
        elif isinstance(value, Tensor):
            found = is_state(value) or _is_recurrent(cache.argument or "")
        else:
            found = bool(arguments) or any(map(is_state, tensors_in(value, 0)))
        if (found or "Cache" in type(value).__name__) and cache.nbytes:
            return cache
    return None


def _is_recurrent(argument: str) -> bool:
    return argument in _ONLY_AS_AN_ARGUMENT or "state" in argument


def _is_like(value: object, given: object) -> bool:
    """Whether the value could take the place of what an argument was given."""
    if not isinstance(given, Tensor):
        return True
    if not isinstance(value, Tensor):
        return False
    return (value.dim(), value.shape[-1:]) == (given.dim(), given.shape[-1:])


def _cache_arguments(model: nn.Module) -> tuple[list[str], bool]:
    """The arguments of `forward` that may take a cache, and whether it takes any keyword."""
    if isinstance(model, ScriptModule):
        return [], False
    parameters = inspect.signature(model.forward).parameters
    names = [n for n in list(parameters)[1:] if _NAME.fullmatch(n) or n in _ONLY_AS_AN_ARGUMENT]
    return names, any(p.kind is p.VAR_KEYWORD for p in parameters.values())
