"""A disposable copy of a model and its inputs.

The forward pass runs on the twin, so other threads can go on using the original. Modules are
copied, and the engine supplies a stand-in for each tensor. Another object is copied if it leads to
one of those, or if only its holder refers to it, so that nobody can tell. All else keeps its
identity: it is shared with the original, under a guard that undoes what the pass does to it.
"""

from __future__ import annotations

import copy
import functools
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from itertools import filterfalse
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from summarize.capture.guard import Guard
from summarize.capture.references import (
    ATOMS,
    CONTAINERS,
    MAPPINGS,
    OBJECTS_DEEP,
    SEQUENCES,
    SETS,
    WEAK,
    Reach,
    base_of,
    is_followed,
    referent,
    scopes_of,
)
from summarize.capture.unpacking import Unpacker
from summarize.engine.base import Engine
from summarize.engine.ghost_engine import GhostEngine
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import attributes_of, is_record, slots_of, tuple_like
from summarize.engine.tensors.layout import layout_of
from summarize.process.progress import pulse

T = TypeVar("T")
_TABLES = frozenset({OrderedDict, dict})
_OTHER_TABLES = (
    *torch_private.HOOK_TABLES,
    *torch_private.SIDE_TABLES,
    torch_private.UNSAVED_BUFFERS,
)
# The reference count, as `map` sees it, of an object that only one container holds.
_HELD_ONCE = max(map(sys.getrefcount, [[]]))


class Twin:
    """Copies objects, keeping whatever sharing there is among them."""

    def __init__(self, engine: Engine, *, trusts_users_layers: bool = True) -> None:
        self._engine = engine
        self._copies: dict[int, Any] = {}
        self.originals: dict[int, Any] = {}  # by the id of each copy; alive, to keep their own ids
        self.modules: list[nn.Module] = []
        self.guard = Guard()
        self.unpacker = Unpacker(engine, trusts_users_layers=trusts_users_layers)
        self.has_meta_tensors = False
        self._reach = Reach()
        self._replaceable: list[Tensor] = []
        self._tables_met: list[dict[str, Any]] = []  # the originals' own
        unused: OrderedDict[int, Any] = OrderedDict()
        self._side_tables: dict[str, Any] = dict.fromkeys(torch_private.SIDE_TABLES, unused)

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

    def seal(self) -> None:
        """Get ready for the pass, once all is copied."""
        self.guard.tables.watch(self._tables_met)
        holders = self.guard.module_holders.copy()
        self.guard.watch_modules()
        for holder in holders:
            self._introduce_twins(holder)
        # A tensor that `forward` replaces has to die, as it would in a real run.
        for tensor in self._replaceable:
            twin = self._copies[id(tensor)]
            forget = functools.partial(self.originals.pop, id(twin))
            self._copies[id(tensor)] = weakref.ref(twin, forget)

    def discard(self, *, for_debugger: bool) -> None:
        """Undo the pass, and free the twin's memory now: its modules are in reference cycles."""
        self.guard.restore()
        for module in () if for_debugger else self.modules:
            vars(module).clear()
        self._copies.clear()

    def _introduce_twins(self, holder: Any) -> None:
        """Make a class's or a file's own list of the modules one of their twins."""
        base = base_of(holder)
        if issubclass(base, SETS):
            base.update(holder, list(map(self._known, holder)))
            return
        for key, item in list(base.items(holder) if base not in SEQUENCES else enumerate(holder)):
            base.__setitem__(holder, self._known(key), self._known(item))

    def _known(self, value: Any) -> Any:
        return self._copies.get(id(value), value)

    def _tensor(self, tensor: Tensor) -> Tensor:
        kind: Any = type(tensor)
        attributes = vars(tensor)
        twin: Tensor | None = None
        if attributes or (kind is not nn.Parameter and kind is not Tensor):
            if is_lazy(tensor):
                twin = kind(tensor.requires_grad, tensor.device, tensor.dtype)
            else:
                twin = self.unpacker.tensor(tensor)
            if twin is not None:
                return self.keep(tensor, twin)
        if tensor.is_meta:
            self.has_meta_tensors = True
        twin = self.keep(tensor, self._engine.stand_in_for(tensor))
        if twin is tensor:
            return twin
        for name in attributes:
            vars(twin).setdefault(name, self.of(attributes[name]))
        if kind is not nn.Parameter:
            self._replaceable.append(tensor)
        if tensor.is_leaf and tensor.grad is not None and tensor.device == twin.device:
            twin.grad = tensor.grad.detach()  # the engines protect a tensor from outside
        return twin

    def _module(self, module: nn.Module) -> nn.Module:
        kind: Any = type(module)
        scripted = issubclass(kind, ScriptModule)
        twin: nn.Module = (
            torch_private.copy_script_module(module, self.of) if scripted else object.__new__(kind)
        )
        self.modules.append(self.keep(module, twin))
        if scripted:
            return twin
        source = self.unpacker.state_of(module)
        self._tables_met.append(vars(module))
        copies = self._tables(source)
        names = []
        for name in filterfalse(copies.__contains__, source):
            held = type(source[name])
            if held not in ATOMS and not (
                held is tuple and ATOMS.issuperset(map(type, source[name]))
            ):
                names.append(name)
        if names:  # before the twin refers to them too, which would make none of them private
            copies.update(zip(names, self._each(map(source.get, names), OBJECTS_DEEP)))
        object.__setattr__(twin, "__dict__", source | copies)
        if _is_unusual(kind):
            self._copy_slots(module, twin, OBJECTS_DEEP)
            self._disarm(twin)
        self.unpacker.complete(module, twin)
        return twin

    def _tables(self, source: dict[str, Any]) -> dict[str, Any]:
        """Copies of the tables that every module has. Most of a module is these, and empty."""
        tables = self._side_tables.copy()
        for name in torch_private.HOOK_TABLES:
            tables[name] = OrderedDict()
        tables[torch_private.UNSAVED_BUFFERS] = set()
        if torch_private.COMPILED_CALL in source:
            tables[torch_private.COMPILED_CALL] = None
        if source[torch_private.CHILDREN]:
            pulse()
        for name in torch_private.MEMBER_TABLES:
            members = source[name]
            if type(members) in _TABLES:
                self._tables_met.append(members)
                table = tables[name] = members.copy()
                if members:
                    self.keep(members, table)
                    for key, member in members.items():
                        table[key] = self.of(member)
        for name in filter(source.get, _OTHER_TABLES):
            tables[name] = self._container(source[name], OBJECTS_DEEP)
        return tables

    def _disarm(self, twin: nn.Module) -> None:
        """Replace what would compile, or reach the real weights or real memory."""
        state, kind = vars(twin), type(twin)
        if (inner := torch_private.wrapped_module(twin)) is not None:
            state["forward"] = inner.__call__
        if issubclass(kind, nn.RNNBase):
            state["flatten_parameters"] = lambda: None
        if issubclass(kind, LazyModuleMixin) and isinstance(self._engine, GhostEngine):
            for table in (state[torch_private.PARAMETERS], state[torch_private.BUFFERS]):
                for name in [name for name, tensor in table.items() if is_lazy(tensor)]:
                    table[name].materialize = functools.partial(
                        _materialize, self._engine, table, name
                    )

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


@functools.lru_cache(maxsize=1024)
def _is_unusual(kind: Any) -> bool:
    """Whether there is more to copying such a module than copying its attributes."""
    has_more = issubclass(kind, (nn.RNNBase, LazyModuleMixin)) or slots_of(kind)
    return bool(has_more) or torch_private.is_wrapper(kind)


def _is_plain_data(value: Any) -> bool:
    """Whether a copy is as good as the original, unlike one of a function or a table's key."""
    kind: Any = type(value)
    is_data = issubclass(kind, CONTAINERS) or is_followed(kind)
    return is_data and not weakref.getweakrefcount(value)


def _materialize(
    engine: GhostEngine, table: Any, name: str, shape: Any, device: Any = None, dtype: Any = None
) -> None:
    """What a lazy parameter's `materialize` does, for a shape-only one."""
    lazy = table[name]
    with torch_private.plain_torch():
        layout = layout_of(lazy.data, device).fresh(shape, dtype)
    ghost = table[name] = engine.made_up(layout)
    if isinstance(lazy, nn.Parameter):
        engine.make_weight(ghost)
        ghost.requires_grad_(lazy.requires_grad)
