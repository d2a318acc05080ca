"""What a Python object refers to, as far as a model's state can reach."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from summarize.engine.tensors.containers import attributes_of, is_record
from summarize.engine.tensors.weight_formats import SHARDING_AND_OFFLOADING
from summarize.process.libraries import is_library_file

Member = nn.Module | nn.Parameter
ATOMS = frozenset(
    {int, float, bool, str, bytes, type(None), torch.dtype, torch.device, torch.Size, property}
)
WEAK: tuple[type, ...] = (weakref.ref, *weakref.ProxyTypes)
CONTAINERS = (dict, list, tuple, deque, set, frozenset, weakref.WeakSet)
MAX_ITEMS = 10_000  # a larger container holds data and not state, so we do not look at its items
_SEARCH_DEPTH = 4  # how many objects and functions may lie between a function and a module


def members_reached(starts: Mapping[str, Any]) -> Iterator[tuple[str, Member]]:
    """The modules and parameters that these values lead to, under the names that code has for them.

    The nearest come first. The search does not go on into a module.
    """
    seen: dict[int, object] = {}
    pending = deque((name, start, _SEARCH_DEPTH) for name, start in starts.items())
    while pending:
        name, value, depth = pending.popleft()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        if issubclass(type(value), WEAK):
            pending.append((name, referent(value), depth))
        elif isinstance(value, Member):
            yield name, value
        elif isinstance(value, CONTAINERS):
            items = list(value.items() if isinstance(value, dict) else enumerate(value))
            if len(items) <= MAX_ITEMS:
                pending += [(f"{name}[{key}]", item, depth) for key, item in items]
        elif depth:
            pending += [(inner, part, depth - 1) for inner, part in _named_parts(name, value)]


def _named_parts(name: str, value: Any) -> list[tuple[str, Any]]:
    """What a method, a partial, a function or a plain object refers to."""
    kind: Any = type(value)
    if kind is types.MethodType:
        return [(name or variable_for(value.__self__), value.__self__), (name, value.__func__)]
    if kind is functools.partial:
        args = [(variable_for(arg), arg) for arg in value.args]
        return [(name, value.func), *args, *value.keywords.items()]
    if kind is types.FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or ())
        parts = [(key, cell.cell_contents) for key, cell in cells if is_filled(cell)]
        parts += globals_named_by(value).items()
        for file in [part for _, part in parts if type(part) is types.ModuleType]:
            if is_the_users(file.__name__):  # as in `models.encoder`
                parts += _named_in(value.__code__, vars(file)).items()
        parameters = inspect.signature(value, follow_wrapped=False).parameters.values()
        return parts + [(p.name, p.default) for p in parameters if p.default is not p.empty]
    return list(attributes_of(value).items()) if is_plain_object(kind) else []


def variable_for(value: object) -> str:
    """A name for a value that the code gives none."""
    return type(value).__name__.lower()


def is_filled(cell: types.CellType) -> bool:
    """Whether a variable of a closure has been assigned."""
    return cell != types.CellType()


def globals_named_by(function: types.FunctionType) -> dict[str, Any]:
    """The globals that a function of the user's names. A library's function is given none."""
    if is_library_file(function.__code__.co_filename):
        return {}
    return _named_in(function.__code__, function.__globals__)


def _named_in(code: types.CodeType, scope: dict[str, Any]) -> dict[str, Any]:
    return {name: scope[name] for name in names_in(code) if name in scope}


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code names, with those of its inner functions."""
    inner = [name for c in code.co_consts if type(c) is types.CodeType for name in names_in(c)]
    return tuple(sorted({*code.co_names, *inner}))


@functools.lru_cache(maxsize=1024)
def is_plain_object(kind: type) -> bool:
    """Whether instances only hold attributes, and so can be a part of a model's state."""
    return is_record(kind) and not kind.__module__.startswith(SHARDING_AND_OFFLOADING)


def referent(weak: Any) -> Any:
    """The object behind a weak reference or proxy, or None if it is gone."""
    if issubclass(type(weak), weakref.ref):
        return weak()
    try:
        return getattr(weak.__reduce_ex__, "__self__", None)
    except ReferenceError:
        return None


def is_the_users(module_name: str) -> bool:
    """Whether a Python module is the user's own, and not an installed library's."""
    path = getattr(sys.modules.get(module_name), "__file__", None)
    return not is_library_file(path) if path else module_name not in sys.builtin_module_names
