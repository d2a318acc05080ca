"""Copies of the objects around a model, as far as a pass could tell them from the originals.

An object is copied if it leads to a module or a tensor, or if only its holder refers to it, so that
nobody can tell. All else keeps its identity: it is shared with the original, under a guard that
undoes what the pass does to it.
"""

from __future__ import annotations

import copy
import functools
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, TypeVar

from torch import Tensor, nn

from summarize.capture.guard import Guard
from summarize.capture.references import (
    ATOMS,
    CONTAINERS,
    MAPPINGS,
    OBJECTS_DEEP,
    WEAK,
    Reach,
    base_of,
    is_followed,
    referent,
    scopes_of,
)
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import attributes_of, is_record, slots_of, tuple_like

T = TypeVar("T")
# The reference count, as `map` sees it, of an object that only one container holds.
_HELD_ONCE = max(map(sys.getrefcount, [[]]))


class Copier:
    """Copies objects, keeping whatever sharing there is among them."""

    def __init__(self) -> None:
        self.originals: dict[int, Any] = {}  # by the id of each copy; alive, to keep their own ids
        self.guard = Guard()
        self._copies: dict[int, Any] = {}
        self._reach = Reach()

    def of(self, value: Any, depth: int = OBJECTS_DEEP, private: bool = False) -> Any:
        """The value's twin, or the value. It is `private` if only its holder refers to it."""
        kind: Any = type(value)
        if kind in ATOMS:
            return value
        known = self._copies.get(id(value))
        if known is not None:
            return known
        if issubclass(kind, nn.Module):
            return self._module(value)
        if issubclass(kind, Tensor):
            return self._tensor(value)
        if kind is types.FunctionType and torch_private.uncompiled(value) is not value:
            return self.of(torch_private.uncompiled(value), depth)
        twin = value
        if (private and _is_plain_data(value)) or self._reach.leads_to_the_model(value, depth):
            twin = self._copy(value, depth)
        if twin is value:
            self.guard.watch(value)
        return self.keep(value, twin)

    def keep(self, original: Any, twin: T) -> T:
        self._copies[id(original)] = twin
        self.originals[id(twin)] = original
        return twin

    @property
    def copies(self) -> list[Any]:
        return [copy for key, copy in self._copies.items() if id(copy) != key]

    def _module(self, module: nn.Module) -> nn.Module:
        raise NotImplementedError

    def _tensor(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError

    def _copy(self, value: Any, depth: int) -> Any:
        """A copy, or the value itself if it is of a kind that cannot be copied."""
        kind = type(value)
        if issubclass(kind, CONTAINERS):
            return self._container(value, depth)
        if issubclass(kind, (tuple, frozenset)):
            return tuple_like(kind, self._each(value, depth))
        if kind is types.CellType:
            cell = self.keep(value, types.CellType())
            cell.cell_contents = self.of(value.cell_contents, depth)
            return cell
        return self._object(value, depth - 1) if depth else value

    def _each(self, values: Iterable[Any], depth: int) -> list[Any]:
        items = list(values)  # one more holder of each
        counts = list(map(sys.getrefcount, items))
        return [self.of(item, depth, n <= _HELD_ONCE + 1) for item, n in zip(items, counts)]

    def _container(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        base = base_of(value)
        twin = self.keep(value, base.__new__(kind))
        if issubclass(base, MAPPINGS):
            base.__init__(twin, *[value.default_factory] if base is defaultdict else ())
            for key, item in zip(base.keys(value), self._each(base.values(value), depth)):
                base.__setitem__(twin, self.of(key, depth), item)
        else:
            limit = [value.maxlen] if base is deque else []
            base.__init__(twin, self._each(value, depth), *limit)
        if is_record(kind):
            self._copy_attributes(value, twin, depth)
        return twin

    def _object(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        if kind is types.MethodType:
            return kind(torch_private.uncompiled(value.__func__), self.of(value.__self__, depth))
        if kind is types.BuiltinMethodType:
            return getattr(self.of(value.__self__, depth), value.__name__)
        if kind is types.FunctionType:
            return self._function(value, depth)
        if issubclass(kind, WEAK):
            target = self.of(referent(value), depth + 1)
            return weakref.proxy(target) if kind in weakref.ProxyTypes else kind(target)
        if kind is functools.partial:
            func, *args = self._each((value.func, *value.args), depth)
            twin = kind(func, *args, **self._container(value.keywords, depth))
        elif not is_followed(kind):
            return value
        else:
            self.guard.watch(kind)
            try:
                twin = copy.copy(value) if kind is types.SimpleNamespace else object.__new__(kind)
            except TypeError:  # it has state in C
                return value
        self._copy_attributes(value, self.keep(value, twin), depth)
        return twin

    def _copy_attributes(self, value: Any, twin: Any, depth: int) -> None:
        if type(value).__dictoffset__:
            vars(twin).update(zip(vars(value), self._each(vars(value).values(), depth)))
        self._copy_slots(value, twin, depth)

    def _copy_slots(self, value: Any, twin: Any, depth: int) -> None:
        kind: Any = type(value)
        filled = attributes_of(value)
        for name, slot in slots_of(kind):
            if name in filled:
                slot.__set__(twin, self.of(filled[name], depth))

    def _function(self, function: types.FunctionType, depth: int) -> Any:
        """A hook or a lambda that reaches twins where the original reaches the model."""
        scope = function.__globals__
        moved = [name for name in next(scopes_of(function), (scope, ()))[1] if name in scope]
        cells = tuple(self.of(cell, depth) for cell in function.__closure__ or ())
        twin = types.FunctionType(function.__code__, dict(scope) if moved else scope, closure=cells)
        self.keep(function, functools.update_wrapper(twin, function))
        twin.__dict__ = self._container(vars(function), depth)
        twin.__defaults__ = self.of(function.__defaults__, depth)
        twin.__kwdefaults__ = self.of(function.__kwdefaults__, depth)
        twin.__globals__.update({name: self.of(scope[name], depth) for name in moved})
        return twin


def _is_plain_data(value: Any) -> bool:
    """Whether a copy is as good as the original, unlike one of a function or a table's key."""
    kind: Any = type(value)
    is_data = issubclass(kind, CONTAINERS) or is_followed(kind)
    return is_data and not weakref.getweakrefcount(value)
