"""The state that a twin shares with the user's program: noted before a pass, and put back."""

from __future__ import annotations

import operator
import pickle
import random
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from torch import nn

from summarize.capture.references import (
    CONTAINERS,
    MAPPINGS,
    OBJECTS_DEEP,
    SETS,
    base_of,
    held_by,
    is_followed,
    is_the_users,
    items_of,
    scopes_of,
)
from summarize.engine.shape_tensor import ShapeTensor
from summarize.engine.tensors.containers import slots_of

# Beyond these it is data and not state: we do not look inside the items, or keep the array's bytes.
_MAX_ITEMS = 10_000
_MAX_ARRAY_BYTES = 64 << 20
# An object that holds one of these may have a life of its own, and must not be wound back.
_SIGNS_OF_LIFE = frozenset({"_io", "_thread", "multiprocessing", "queue", "socket", "threading"})
_ABSENT = object()
_COPY, _VALUES = operator.methodcaller("copy"), operator.methodcaller("values")


class ModuleTables:
    """The original modules' own tables, in case a road that we missed leads to one of them."""

    def __init__(self) -> None:
        self._now: list[dict[str, Any]] = []
        self._before: list[dict[str, Any]] = []

    def watch(self, tables: list[dict[str, Any]]) -> None:
        self._now += tables
        self._before += map(_COPY, tables)

    def restore(self) -> None:
        if _hold_the_same(self._now, self._before):
            return
        alone = threading.active_count() == 1
        for table, before in zip(self._now, self._before):
            # Another thread may be using the model, and its changes are not ours to undo.
            if alone or any(issubclass(type(item), ShapeTensor) for item in list(table.values())):
                _refill(table, [*before, *before.values()])


def _hold_the_same(tables: list[dict[str, Any]], others: list[dict[str, Any]]) -> bool:
    now, before = (chain.from_iterable(map(_VALUES, each)) for each in (tables, others))
    has_same_sizes = list(map(len, tables)) == list(map(len, others))
    return has_same_sizes and all(map(operator.is_, now, before))


class Guard:
    """Undoes changes to what it watches, and to all that this refers to."""

    def __init__(self) -> None:
        self.module_holders: list[Any] = []  # containers that hold a module or a parameter
        self._seen: dict[int, object] = {}
        self._modules: list[nn.Module] = []
        self._undo: list[Callable[[], None]] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._globals: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._generators: list[tuple[Any, bytes]] = []
        self.tables = ModuleTables()

    def watch(self, start: Any) -> None:
        """Note the value's state. Modules on the way are left for `watch_modules`."""
        pending = deque([(start, OBJECTS_DEEP + 1)])
        while pending:
            value, depth = pending.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                parts = self._note(value)
                depth -= not issubclass(type(value), (*CONTAINERS, tuple, types.CellType))
                if depth > 0 and len(parts) <= _MAX_ITEMS:
                    pending += [(part, depth) for part in parts]

    def watch_modules(self) -> None:
        """Watch the whole of each module that the pass may reach instead of a twin."""
        while self._modules:
            module = self._modules.pop()
            for part in (type(module), *self._note_attributes(module)):
                self.watch(part)

    def drew_numbers(self) -> bool:
        """Whether a random generator of Python or NumPy has been used."""
        return any(pickle.dumps(generator) != state for generator, state in self._generators)

    def restore(self) -> None:
        self.tables.restore()
        # Code that has set a flag may have done what cannot be undone or done twice, such as
        # registering an operator. So all that its file has set up stays.
        set_up = [(scope, before) for scope, before in self._globals if _set_a_flag(scope, before)]
        kept = {id(x) for scope, before in set_up for x in (scope, *before.values())}
        for scope, before in self._globals:
            if id(scope) not in kept:
                _rebind(scope, before)
        for container, items in self._containers:
            if id(container) not in kept:
                _refill(container, items)
        for undo in self._undo:
            undo()
        vars(self).clear()

    def _note(self, value: Any) -> list[Any]:
        """Note the value's own state, and return what else is to be watched for its sake."""
        kind: Any = type(value)
        if issubclass(kind, nn.Module):
            self._modules.append(value)
            return []
        if issubclass(kind, type):
            return self._note_class(value)
        parts = held_by(value)
        if issubclass(kind, CONTAINERS):
            self._containers.append((value, items_of(value)))
            if any(issubclass(held, (nn.Module, nn.Parameter)) for held in set(map(type, parts))):
                self.module_holders.append(value)
        elif kind is types.CellType:
            self._note_slot(value, vars(kind)["cell_contents"])
        elif kind is types.FunctionType:
            for scope, names in scopes_of(value):
                self._globals.append((scope, {name: scope.get(name, _ABSENT) for name in names}))
        elif kind is random.Random or str(kind.__module__).startswith("numpy"):
            self._note_numbers(value)
        if not is_followed(kind):
            return parts
        packages = {str(type(part).__module__).partition(".")[0] for part in parts}
        may_be_in_use = threading.active_count() > 1 or not is_the_users(kind.__module__)
        if packages & _SIGNS_OF_LIFE and may_be_in_use:
            return []
        self._note_attributes(value)
        return [kind, *parts]

    def _note_attributes(self, value: Any) -> list[Any]:
        kind: Any = type(value)
        if kind.__dictoffset__:
            self._undo.append(partial(_refill, vars(value), items_of(vars(value))))
        for _, slot in slots_of(kind):
            self._note_slot(value, slot)
        return held_by(value)

    def _note_slot(self, owner: object, slot: Any) -> None:
        try:
            self._undo.append(partial(slot.__set__, owner, slot.__get__(owner)))
        except (AttributeError, ValueError):
            self._undo.append(partial(_empty, owner, slot))

    def _note_class(self, kind: type) -> list[Any]:
        if kind is object or str(kind.__module__).partition(".")[0] in ("torch", "builtins"):
            return []
        attributes = vars(kind).copy()
        self._undo.append(partial(_restore_class, kind, attributes))
        values: Iterable[Any] = (v for name, v in attributes.items() if not name.endswith("__"))
        if is_the_users(kind.__module__):
            return [*kind.__bases__, attributes.get("__call__"), *values]
        return [*kind.__bases__, *(value for value in values if type(value) in CONTAINERS)]

    def _note_numbers(self, value: Any) -> None:
        name = type(value).__name__
        if name == "ndarray" and value.flags.writeable and value.nbytes <= _MAX_ARRAY_BYTES:
            self._undo.append(partial(_restore_array, value, value.copy()))
        elif name in ("Random", "RandomState", "Generator"):
            self._generators.append((value, pickle.dumps(value)))
            source = getattr(value, "bit_generator", value)
            self._undo.append(partial(source.__setstate__, source.__getstate__()))


def _refill(container: Any, items: list[Any]) -> None:
    now, base = items_of(container), base_of(container)
    if len(now) == len(items) and all(map(operator.is_, now, items)):
        return
    base.clear(container)
    if issubclass(base, MAPPINGS):
        for key, item in zip(items, items[len(items) // 2 :]):
            base.__setitem__(container, key, item)
    else:
        (base.update if issubclass(base, SETS) else base.extend)(container, items)


def _set_a_flag(scope: dict[str, Any], before: dict[str, Any]) -> bool:
    return any(value is False and scope.get(name) is True for name, value in before.items())


def _rebind(scope: dict[str, Any], before: dict[str, Any]) -> None:
    for name, value in before.items():
        if type(scope.get(name)) is types.ModuleType:  # an import stays in sys.modules too
            continue
        if value is _ABSENT:
            scope.pop(name, None)
        else:
            scope[name] = value


def _restore_class(kind: type, before: dict[str, Any]) -> None:
    now = vars(kind)
    if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
        return
    for name in now.keys() - before.keys():
        type.__delattr__(kind, name)
    for name, value in before.items():
        if now.get(name, _ABSENT) is not value:
            type.__setattr__(kind, name, value)


def _restore_array(array: Any, before: Any) -> None:
    if array.shape == before.shape and array.tobytes() != before.tobytes():
        array[...] = before


def _empty(owner: object, slot: Any) -> None:
    with suppress(AttributeError, ValueError):
        slot.__delete__(owner)
