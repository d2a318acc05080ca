"""What a Python object refers to, as far as a model's state can reach."""

from __future__ import annotations

import functools
import site
import sys
import sysconfig
import types
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from summarize.engine.tensors.containers import attributes_of, is_record
from summarize.engine.tensors.weight_formats import SHARDING_AND_OFFLOADING

# How far we follow objects from a module: to its caches and settings, not round the program.
OBJECTS_DEEP = 4
ATOMS = frozenset(
    {int, float, bool, str, bytes, type(None), torch.dtype, torch.device, torch.Size, property}
)
MAPPINGS = (dict, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
SETS = (set, weakref.WeakSet)
SEQUENCES = (list, deque)
CONTAINERS: tuple[type, ...] = (*MAPPINGS, *SETS, *SEQUENCES)
WEAK: tuple[type, ...] = (weakref.ref, *weakref.ProxyTypes)
_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def held_by(value: Any) -> list[Any]:
    """The objects that the value holds, leaving out numbers, text and their like."""
    return [item for item in _parts(value) if type(item) not in ATOMS]


def _parts(value: Any) -> list[Any]:
    kind: Any = type(value)
    if issubclass(kind, (*CONTAINERS, tuple, frozenset)):
        own = attributes_of(value).values() if is_record(kind) else ()
        return [*items_of(value), *own]
    if kind is types.FunctionType:
        return _parts_of_function(value)
    if kind in (types.MethodType, types.BuiltinMethodType):
        return [value.__self__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is types.CellType:
        return [] if value == types.CellType() else [value.cell_contents]
    if issubclass(kind, WEAK):
        return [referent(value)]
    if issubclass(kind, nn.Module) or is_followed(kind):
        return list(attributes_of(value).values())
    return []


def _parts_of_function(function: types.FunctionType) -> list[Any]:
    if str(function.__module__).partition(".")[0] == "torch":
        return []
    named = [scope[name] for scope, names in scopes_of(function) for name in names if name in scope]
    given = (function.__defaults__, function.__kwdefaults__, vars(function))
    return [*(function.__closure__ or ()), *given, *named]


def items_of(container: Any) -> list[Any]:
    """The items, or the keys and then the values. No method of a subclass runs."""
    base = base_of(container)
    if issubclass(base, MAPPINGS):
        return [*base.keys(container), *base.values(container)]
    return list(base.__iter__(container))


def base_of(container: object) -> Any:
    """The nearest class of Python's own that the container is an instance of."""
    kind: type = type(container)
    return _builtin_base(kind)


@functools.lru_cache(maxsize=1024)
def _builtin_base(kind: type) -> type:
    return next(
        base
        for base in kind.__mro__
        if base.__module__ in ("builtins", "collections", "weakref", "_weakrefset")
        and issubclass(base, (*CONTAINERS, tuple, frozenset))
    )


@functools.lru_cache(maxsize=1024)
def is_followed(kind: type) -> bool:
    """Whether instances are plain objects that can be a part of a model's state."""
    return is_record(kind) and not kind.__module__.startswith(SHARDING_AND_OFFLOADING)


def referent(weak: Any) -> Any:
    """The object behind a weak reference or proxy, or None if it is gone."""
    if issubclass(type(weak), weakref.ref):
        return weak()
    try:
        return getattr(weak.__reduce_ex__, "__self__", None)
    except ReferenceError:
        return None


def scopes_of(function: types.FunctionType) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    """The globals of the user's function and of the files that it names, and the names it uses."""
    if not is_library_file(function.__code__.co_filename):
        scope, names = function.__globals__, _names_in(function.__code__)
        yield scope, names
        for value in map(scope.get, names):
            if type(value) is types.ModuleType and is_the_users(value.__name__):
                yield vars(value), names


def is_the_users(module_name: str) -> bool:
    """Whether a Python module is not an installed library's."""
    path = getattr(sys.modules.get(module_name), "__file__", None)
    return not is_library_file(path) if path else module_name not in sys.builtin_module_names


def is_library_file(path: str) -> bool:
    return path.startswith((*_LIBRARIES, "<frozen"))


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = [name for c in code.co_consts if type(c) is types.CodeType for name in _names_in(c)]
    return tuple({*code.co_names, *inner})


class Reach:
    """Knows which objects lead to a module or a tensor.

    A function is often compared by identity, so through one only modules and parameters count.
    """

    def __init__(self) -> None:
        self._dead_ends: dict[tuple[int, bool], object] = {}

    def leads_to_the_model(self, start: Any, depth: int) -> bool:
        seen: dict[tuple[int, bool], object] = {}
        pending = deque([(start, depth, False)])
        while pending:
            value, depth, in_function = pending.popleft()
            kind, key = type(value), (id(value), in_function)
            if issubclass(kind, (nn.Module, nn.Parameter if in_function else Tensor)):
                return True
            if key not in seen and key not in self._dead_ends:
                seen[key] = value
                depth -= not issubclass(kind, (*CONTAINERS, tuple, types.CellType))
                in_function |= kind is types.FunctionType
                pending += [(item, depth, in_function) for item in held_by(value) if depth >= 0]
        self._dead_ends.update(seen)
        return False
