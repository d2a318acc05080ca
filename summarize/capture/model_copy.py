"""A disposable copy of a model and its inputs.

A pass runs on the copy, so the model stays as it was and other threads can go on using it. No
weight is copied: the dispatch mode supplies a stand-in for each tensor.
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

from summarize.capture.copier import MAX_DEPTH, Copier
from summarize.capture.references import ATOMS
from summarize.capture.unpacking import Unpacker
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import slots_of
from summarize.engine.tensors.meta import meta_of
from summarize.process.progress import report_progress

_DICTS = frozenset({OrderedDict, dict})
_OTHER_TABLES = (*torch_private.SIDE_TABLES, torch_private.UNSAVED_BUFFERS)


class ModelCopy(Copier):
    """Copies modules and tensors, and with them all that they hold.

    Attributes:
        modules: The copies of all modules that were met, registered or not.
        has_failed: Whether the pass has. `discard` then leaves the modules whole, for a debugger.
    """

    def __init__(self, dispatch_mode: RecordingMode, *, trusts_users_layers: bool = True) -> None:
        self._is_real = not isinstance(dispatch_mode, ShapeMode)
        super().__init__(copies_large_arrays=self._is_real)
        self.modules: list[nn.Module] = []
        self.unpacker = Unpacker(dispatch_mode, trusts_users_layers=trusts_users_layers)
        self.has_meta_tensors = self.has_failed = False
        self._dispatch_mode = dispatch_mode
        self._tensors: list[Tensor] = []  # the originals
        self._watched: list[weakref.ref[Tensor]] = []  # a dead copy's id leaves `originals`
        unused: OrderedDict[int, Any] = OrderedDict()
        self._side_tables: dict[str, Any] = dict.fromkeys(torch_private.SIDE_TABLES, unused)

    def copy_gradients(self) -> None:
        """Give the tensors' copies their `.grad`, for code that reads it."""
        for tensor in self._tensors:
            copy, gradient = self._copies[id(tensor)], tensor.grad if tensor.is_leaf else None
            if gradient is not None and gradient.device == copy.device:
                copy.grad = self._dispatch_mode.stand_in_for_gradient(gradient)

    def finish(self) -> None:
        """Stop copying. A tensor that `forward` replaces can then die, as in a real run."""
        for tensor in self._tensors:
            if type(tensor) is not nn.Parameter:
                copy = self._copies.pop(id(tensor))
                forget = functools.partial(self.originals.pop, id(copy))
                self._watched.append(weakref.ref(copy, forget))
        self._tensors.clear()

    def discard(self) -> None:
        """Free the copy's memory now. Its modules are in reference cycles, which would delay it.

        Each module gets the attributes of its original, in case `forward` has kept it in a global.
        """
        if not self.has_failed:
            for module in self.modules:
                vars(module).clear()
                if not hasattr(type(module), "__del__"):  # which would act on the original's
                    object.__setattr__(module, "__dict__", vars(self.originals[id(module)]))
        self._copies.clear()
        self._watched.clear()
        self.unpacker.shape_tensors.clear()
        self.attributes_before.clear()

    def _tensor(self, tensor: Tensor) -> Tensor:
        kind: Any = type(tensor)
        attributes = vars(tensor)
        if attributes or (kind is not nn.Parameter and kind is not Tensor):
            if is_lazy(tensor):
                lazy: Tensor = kind(tensor.requires_grad, tensor.device, tensor.dtype)
                return self.remember(tensor, lazy)
            if (unpacked := self.unpacker.tensor(tensor)) is not None:
                return self.remember(tensor, unpacked)
        if tensor.is_meta:
            self.has_meta_tensors = True
        copy = self.remember(tensor, self._dispatch_mode.stand_in_for(tensor))
        if copy is tensor:
            return copy
        for name in attributes:
            vars(copy).setdefault(name, self.of(attributes[name]))
        self._tensors.append(tensor)
        return copy

    def _module(self, module: nn.Module) -> nn.Module:
        kind: Any = type(module)
        if issubclass(kind, ScriptModule):
            script = torch_private.copy_script_module(module, self.of)
            self.modules.append(self.remember(module, script))
            return script
        copy: nn.Module = self.remember(module, object.__new__(kind))
        self.modules.append(copy)
        self.classes.add(kind)
        self.attributes_before.append((vars(module), vars(module).copy()))
        state = vars(copy)
        state.update(self.unpacker.attribute_values(module))
        if self._is_real and self.unpacker.is_sharded:
            raise ValueError("a sharded model cannot run alone: leave out execute and values")
        tables = self._tables(state)
        for name in list(filterfalse(tables.__contains__, state)):
            value = state[name]
            # Nearly all are numbers or tuples of numbers, for which a call would take too long.
            is_atom = type(value) in ATOMS
            if not (is_atom or (type(value) is tuple and ATOMS.issuperset(map(type, value)))):
                state[name] = self.of(value)
        state.update(tables)
        if slots_of(kind):
            self._copy_slots(module, copy, MAX_DEPTH)
        if _has_methods_to_replace(kind):
            self._replace_methods(copy)
        self.unpacker.complete(module, copy)
        return copy

    def _tables(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Copies of the tables that every module has. Most of a module is these, and empty."""
        tables = self._side_tables.copy()
        tables[torch_private.UNSAVED_BUFFERS] = set()
        if torch_private.COMPILED_CALL in attributes:
            tables[torch_private.COMPILED_CALL] = None
        if attributes[torch_private.CHILDREN]:
            report_progress()
        for name in torch_private.MEMBER_TABLES:
            members = attributes[name]
            if type(members) in _DICTS:
                before = members.copy()
                self.attributes_before.append((members, before))
                table = tables[name] = before.copy()
                if before:
                    self.remember(members, table)
                    for key, member in before.items():
                        table[key] = self.of(member)
        for name in torch_private.HOOK_TABLES:
            hooks = attributes.get(name)
            tables[name] = self._hooks(hooks) if hooks else OrderedDict()
        for name in filter(attributes.get, _OTHER_TABLES):
            tables[name] = self.of(attributes[name])
        return tables

    def _hooks(self, hooks: dict[int, Any]) -> Any:
        table = self.of(hooks, 0) if id(hooks) in self._copies else OrderedDict()
        self.remember(hooks, table)
        table.update({key: self.of_callback(hook) for key, hook in list(hooks.items())})
        return table

    def _replace_methods(self, copy: nn.Module) -> None:
        """Replace the methods that would compile, or reach the real weights or real memory."""
        state = vars(copy)
        if (inner := torch_private.wrapped_module(copy)) is not None:
            state["forward"] = inner.__call__
        if isinstance(copy, nn.RNNBase):
            state["flatten_parameters"] = lambda: None
        if isinstance(copy, LazyModuleMixin) and isinstance(self._dispatch_mode, ShapeMode):
            for table in (state[torch_private.PARAMETERS], state[torch_private.BUFFERS]):
                for name in [name for name, tensor in table.items() if is_lazy(tensor)]:
                    table[name].materialize = functools.partial(
                        _materialize_lazy, self._dispatch_mode, table, name
                    )


@functools.lru_cache(maxsize=1024)
def _has_methods_to_replace(kind: type) -> bool:
    return issubclass(kind, (nn.RNNBase, LazyModuleMixin)) or torch_private.is_wrapper(kind)


def _materialize_lazy(
    mode: ShapeMode, table: Any, name: str, shape: Any, device: Any = None, dtype: Any = None
) -> None:
    """What a lazy parameter's `materialize` does, with a shape-only tensor as the result."""
    lazy = table[name]
    with torch_private.plain_torch():
        meta = meta_of(lazy.data, device).fresh(shape, dtype)
    tensor = table[name] = mode.made_up(meta)
    if isinstance(lazy, nn.Parameter):
        mode.make_weight(tensor)
        tensor.requires_grad_(lazy.requires_grad)
