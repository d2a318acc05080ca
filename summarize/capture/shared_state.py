"""The globals and class attributes that a model's code can reach. A copy shares them."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

from torch import nn

from summarize.capture.copier import Copier
from summarize.capture.references import (
    ATOMS,
    MAX_ITEMS,
    class_attributes,
    globals_named_by,
    is_filled,
    is_plain_object,
    reached,
)
from summarize.process.overrides import original_of

_SEARCH_DEPTH = 6  # from a class, through a method and its helpers, to a global


class SharedState:
    """What the classes and functions of a copied model refer to, and what that held at first.

    Attributes:
        code: That of the functions among it, and of each `forward`. None of it is torch's.
    """

    def __init__(self, copy: Copier) -> None:
        self.code: set[CodeType] = set()
        self._copy = copy
        self._classes: set[type] = set()
        self._functions: set[FunctionType] = set()
        self._leads_to_the_model = False
        self._before: list[tuple[Any, dict[Any, Any]]] = []

    def watch(self) -> None:
        """Take in the classes and functions that the copier has met since the last call."""
        copy = self._copy
        classes = {base for kind in copy.classes for base in kind.__mro__} - self._classes
        functions = copy.functions - self._functions
        self._classes |= classes
        self._functions |= functions
        found = [value for _, value in reached({"": [*classes, *functions]}, _SEARCH_DEPTH)]
        for value in found:
            if copy.has_copied(value):
                self._leads_to_the_model = True
            else:
                self._before += [(holder, _contents(holder)) for holder in _holders_in(value)]
        forwards = [original_of(vars(kind).get("forward")) for kind in classes]
        for value in (*found, *forwards):
            function = inspect.unwrap(value) if type(value) is FunctionType else None
            if type(function) is FunctionType and not str(function.__module__).startswith("torch."):
                self.code.add(function.__code__)

    def redirections(self) -> Iterator[tuple[type, str, object]]:
        """Each class attribute that leads to the original model, with one that leads to the copy.

        Examples are a list of a class's instances, and a method that names the model as a global.
        """
        if self._leads_to_the_model:
            for kind in self._classes:
                for name, value in class_attributes(kind).items():
                    redirected = self._copy.redirected(value)
                    if redirected is not value and name != "__call__":  # a tracer overrides that
                        yield kind, name, redirected

    def take_back(self, is_ours: Callable[[object], bool]) -> None:
        """Take our tensors out again, if they are all that has changed, as in a cache.

        If anything else has changed, such as a flag or a cached length, the code may rely on
        finding the tensors beside it. Then everything stays, as after any call.
        """
        changes = []
        for holder, before in self._before:
            now = _contents(holder)
            changed = [key for key in now if key not in before or _differ(now[key], before[key])]
            if before.keys() - now.keys() or not all(is_ours(now[key]) for key in changed):
                return
            changes += [(holder, key, before) for key in changed]
        for holder, key, before in reversed(changes):  # so that a list loses its last items first
            with suppress(LookupError, AttributeError):  # two holders may have led to one entry
                _put_back(holder, key, before)


def _holders_in(value: Any) -> list[Any]:
    """The value, or its tables of attributes, if code can store a tensor there."""
    kind: Any = type(value)
    if issubclass(kind, nn.Module):
        return [vars(module) for module in value.modules()]
    if issubclass(kind, (dict, list, deque)):
        return [value] if len(value) <= MAX_ITEMS else []
    if issubclass(kind, (type, FunctionType, CellType)):
        return [value]
    return [vars(value)] if is_plain_object(kind) and kind.__dictoffset__ else []


def _contents(holder: Any) -> dict[Any, Any]:
    """What it holds now, by key. For a function these are the globals that it names."""
    if isinstance(holder, type):
        return class_attributes(holder)
    if isinstance(holder, FunctionType):
        return globals_named_by(holder)
    if isinstance(holder, CellType):
        return {"cell_contents": holder.cell_contents} if is_filled(holder) else {}
    return dict(list(dict.items(holder) if isinstance(holder, dict) else enumerate(list(holder))))


def _put_back(holder: Any, key: Any, before: dict[Any, Any]) -> None:
    if isinstance(holder, (type, CellType)):
        if key in before:
            setattr(holder, key, before[key])
        else:
            delattr(holder, key)
        return
    table = holder.__globals__ if isinstance(holder, FunctionType) else holder
    if key in before:
        table[key] = before[key]
    else:
        del table[key]


def _differ(value: object, other: object) -> bool:
    are_atoms = type(value) in ATOMS and type(other) in ATOMS
    return value is not other and not (are_atoms and value == other)
