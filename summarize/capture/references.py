"""What a Python object refers to, as far as a model's state can reach."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from summarize.engine.tensors.containers import attributes_of, is_record
from summarize.engine.tensors.weight_formats import SHARDING_AND_OFFLOADING
from summarize.process.libraries import is_library_file
from summarize.process.overrides import original_of

ATOMS = frozenset(
    {int, float, bool, str, bytes, type(None), torch.dtype, torch.device, torch.Size, property}
)
WEAK: tuple[type, ...] = (weakref.ref, *weakref.ProxyTypes)
_CONTAINERS = (dict, list, tuple, deque, set, frozenset, weakref.WeakSet)
LRU_CACHE = type(functools.cache(len))
MAX_ITEMS = 10_000  # a larger container holds data and not state, so we do not look at its items


def reached(starts: Mapping[str, Any], depth: int = 4) -> Iterator[tuple[str, Any]]:
    """The objects that these values lead to, nearest first, under the names that code has for them.

    `depth` counts the functions, classes and plain objects on the way, but not the containers.
    The search does not go on into a module or a tensor.
    """
    seen: dict[int, object] = {}
    pending = deque((name, start, depth) for name, start in starts.items())
    while pending:
        name, value, left = pending.popleft()
        kind: Any = type(value)
        if kind in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        yield name, value
        if issubclass(kind, WEAK):
            pending.append((name, referent(value), left))
        elif kind is types.CellType and is_filled(value):
            pending.append((name, value.cell_contents, left))
        elif issubclass(kind, _CONTAINERS):
            if len(value) <= MAX_ITEMS:
                items = list(value.items() if issubclass(kind, dict) else enumerate(list(value)))
                pending += [(f"{name}[{k}]", v, left) for k, v in items if type(v) not in ATOMS]
        elif left:
            pending += [(inner, part, left - 1) for inner, part in _named_parts(name, value)]


def _named_parts(name: str, value: Any) -> list[tuple[str, Any]]:
    """What a method, a partial, a function, a class or a plain object refers to."""
    kind: Any = type(value)
    if kind is types.MethodType:
        return [(name or variable_for(value.__self__), value.__self__), (name, value.__func__)]
    if kind in (staticmethod, classmethod):
        return [(name, value.__func__)]
    if kind is functools.partial:
        args = [(variable_for(arg), arg) for arg in value.args]
        return [(name, value.func), *args, *value.keywords.items()]
    if kind is types.FunctionType:
        return _parts_of_function(value)
    if issubclass(kind, type):
        return list(class_attributes(value).items())
    return list(attributes_of(value).items()) if is_plain_object(kind) else []


def _parts_of_function(function: types.FunctionType) -> list[tuple[str, Any]]:
    """Its closure, the globals that it names, and its defaults."""
    code, named = function.__code__, globals_named_by(function)
    parts = [*zip(code.co_freevars, function.__closure__ or ()), *named.items()]
    for file in named.values():
        if type(file) is types.ModuleType and is_the_users(file.__name__):  # `models.encoder`
            parts += _named_in(code, vars(file)).items()
    positional = code.co_varnames[: code.co_argcount]
    parts += zip(reversed(positional), reversed(function.__defaults__ or ()))
    return parts + list((function.__kwdefaults__ or {}).items())


def class_attributes(kind: type) -> dict[str, Any]:
    """What a class itself defines. Of a library's class we take only the containers."""
    if str(kind.__module__).partition(".")[0] in ("torch", "builtins"):
        return {}
    attributes = list(vars(kind).items())
    if not is_the_users(kind.__module__):  # most of its attributes are methods, and quick to skip
        attributes = [(k, v) for k, v in attributes if type(v) is not types.FunctionType]
        attributes = [
            (k, v) for k, v in attributes if issubclass(type(original_of(v)), _CONTAINERS)
        ]
    return {k: original_of(v) for k, v in attributes if k == "__call__" or not k.startswith("__")}


def variable_for(value: object) -> str:
    """A name for a value that the code gives none."""
    return type(value).__name__.lower()


def is_filled(cell: types.CellType) -> bool:
    """Whether a variable of a closure has been assigned."""
    return cell != types.CellType()  # only an empty cell equals an empty one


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
        # A proxy has no way to give its object, but it hands out that object's bound methods.
        return getattr(weak.__reduce_ex__, "__self__", None)
    except ReferenceError:
        return None


def is_the_users(module_name: str) -> bool:
    """Whether a Python module is the user's own, and not an installed library's."""
    path = getattr(sys.modules.get(module_name), "__file__", None)
    return not is_library_file(path) if path else module_name not in sys.builtin_module_names
