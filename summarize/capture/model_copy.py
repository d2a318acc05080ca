"""A disposable copy of a model and its inputs.

The forward pass runs on the twin, so other threads can go on using the original. Modules are
copied, and the engine supplies a stand-in for each tensor.
"""

from __future__ import annotations

import functools
import weakref
from collections import OrderedDict
from itertools import filterfalse
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from summarize.capture.copier import Copier
from summarize.capture.references import (
    ATOMS,
    OBJECTS_DEEP,
    SEQUENCES,
    SETS,
    base_of,
)
from summarize.capture.unpacking import Unpacker
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import slots_of
from summarize.engine.tensors.meta import meta_of
from summarize.process.progress import pulse

_TABLES = frozenset({OrderedDict, dict})
_OTHER_TABLES = (
    *torch_private.HOOK_TABLES,
    *torch_private.SIDE_TABLES,
    torch_private.UNSAVED_BUFFERS,
)


class ModelCopy(Copier):
    """Copies modules and tensors, and with them all that they hold."""

    def __init__(self, dispatch_mode: RecordingMode, *, trusts_users_layers: bool = True) -> None:
        super().__init__()
        self._dispatch_mode = dispatch_mode
        self.modules: list[nn.Module] = []
        self.unpacker = Unpacker(dispatch_mode, trusts_users_layers=trusts_users_layers)
        self.has_meta_tensors = False
        self._replaceable: list[Tensor] = []
        self._tables_met: list[dict[str, Any]] = []  # the originals' own
        unused: OrderedDict[int, Any] = OrderedDict()
        self._side_tables: dict[str, Any] = dict.fromkeys(torch_private.SIDE_TABLES, unused)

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
        twin = self.keep(tensor, self._dispatch_mode.stand_in_for(tensor))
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
        source = self.unpacker.attribute_values(module)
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
        vars(twin).update(source | copies)
        if slots_of(kind):
            self._copy_slots(module, twin, OBJECTS_DEEP)
        if _needs_disarming(kind):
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
        if issubclass(kind, LazyModuleMixin) and isinstance(self._dispatch_mode, ShapeMode):
            for table in (state[torch_private.PARAMETERS], state[torch_private.BUFFERS]):
                for name in [name for name, tensor in table.items() if is_lazy(tensor)]:
                    table[name].materialize = functools.partial(
                        _materialize, self._dispatch_mode, table, name
                    )


@functools.lru_cache(maxsize=1024)
def _needs_disarming(kind: type) -> bool:
    return issubclass(kind, (nn.RNNBase, LazyModuleMixin)) or torch_private.is_wrapper(kind)


def _materialize(
    dispatch_mode: ShapeMode,
    table: Any,
    name: str,
    shape: Any,
    device: Any = None,
    dtype: Any = None,
) -> None:
    """What a lazy parameter's `materialize` does, for a shape-only one."""
    lazy = table[name]
    with torch_private.plain_torch():
        meta = meta_of(lazy.data, device).fresh(shape, dtype)
    shape_tensor = table[name] = dispatch_mode.made_up(meta)
    if isinstance(lazy, nn.Parameter):
        dispatch_mode.make_weight(shape_tensor)
        shape_tensor.requires_grad_(lazy.requires_grad)
