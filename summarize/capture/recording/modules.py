"""The module tree and its parameters, as records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from torch import ScriptObject, Tensor, nn
from torch.jit import ScriptModule
from torch.nn.parameter import is_lazy

from summarize.capture.recording.constructors import new_module, new_weight
from summarize.capture.recording.recorder import Recorder
from summarize.capture.recording.settings import masks_of, other_settings, printed_settings
from summarize.engine.dataflow import WeightUse
from summarize.engine.shape_tensor import ShapeTensor
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import parts_of
from summarize.engine.tensors.meta import dtype_name
from summarize.engine.tensors.weight_formats import StoredWeight, WeightFormat, WeightFormats
from summarize.records.graph import Module, Weight
from summarize.records.paths import UniqueNames, join_path


class ModuleIndex:
    """Builds the Module and Weight records of some models, given by their paths.

    Buffer sizes come from `originals`, by the id of each module's copy, because `forward` may have
    replaced the copy's.
    """

    def __init__(
        self,
        recorder: Recorder,
        models: Mapping[str, nn.Module],
        originals: Mapping[int, Any],
        weight_formats: WeightFormats,
    ) -> None:
        self.modules: list[Module] = []
        self.paths: dict[int, str] = {}
        self.held: dict[str, nn.Module] = {}  # by path
        self.weight_names: dict[WeightUse, str] = {}
        self.parameters: dict[str, Tensor] = {}
        self.unregistered: dict[str, int] = {}
        self.lazy: list[str] = []
        self.oddly_packed: list[str] = []
        self.is_sharded = self._has_packed = False
        self._recorder, self._originals, self._weight_formats = recorder, originals, weight_formats
        self._first_holders: dict[int, str] = {}
        self._counted_buffers: set[int] = set()
        self._names = UniqueNames()
        for path, model in models.items():
            self.add(model, path)

    def add(self, module: nn.Module, path: str, *, registered: bool = True) -> None:
        """Take in a module and all below it."""
        name, key = torch_private.display_name(module), id(module)
        if key in self.paths:
            self.modules.append(Module(path, name, same_as=self.paths[key]))
            return
        self.paths[key], self.held[path] = path, module
        if "." not in path and path not in self._names:
            self._names.take(path)
        scripted = issubclass(type(module), ScriptModule)
        settings = "" if scripted else printed_settings(module)
        others = "" if scripted else other_settings(module, settings)
        if registered:
            original = self._originals.get(key, module)
            weight_format = self._weight_formats.of(original)
            weights = self._weights(module, path, weight_format)
            names, size = self._buffers(module, original, weight_format)
            masks = "" if scripted else masks_of(original)
            training = getattr(module, "training", None)  # a frozen script has no mode
            record = new_module(
                path, name, settings, training, weights, size, None, scripted, others, masks, names
            )
        else:  # `train` does not reach it
            record = Module(path, name, settings, scripted=scripted, other_settings=others)
        self.modules.append(record)
        for part, child in torch_private.children_of(module):
            if child is not None:
                self.add(child, join_path(path, part), registered=registered)

    def add_unlisted_modules(self, *, registered: bool) -> None:
        """Take in the modules that ran without being anyone's child."""
        for call in self._recorder.calls:
            module, caller = call.module, call.parent.module if call.parent else None
            if module is None or id(module) in self.paths:
                continue
            name = (
                call.variable
                or _attribute_holding(caller, module)
                or torch_private.display_name(module)
            )
            path = self._names.take(join_path(self.paths.get(id(caller), ""), name))
            self.add(module, path, registered=registered)
            unknown = [p for p in module.parameters() if id(p) not in self._first_holders]
            if count := sum(p.numel() for p in unknown if not is_lazy(p)):
                self.unregistered[path] = count

    @property
    def misses_weights(self) -> bool:
        """Whether a step read a parameter that no module holds, and no other note explains."""
        uses = (use for step in self._recorder.steps for use in step.weights)
        is_explained = self.unregistered or self.lazy or self._has_packed  # its scales are unnamed
        return not is_explained and any(use not in self.weight_names for use in uses)

    def _weights(
        self, module: nn.Module, path: str, weight_format: WeightFormat
    ) -> tuple[Weight, ...]:
        weights = []
        for name, packed in weight_format.weights.items():
            weights.append(self._stored(module, path, name, packed))
        if weight_format.is_unknown:
            self.oddly_packed.append(path)
        for name, tensor in torch_private.own_parameters(module):
            if tensor is None or name in weight_format.holders:
                continue
            if type(tensor) is not ShapeTensor and is_lazy(tensor):
                self.lazy.append(path)
            else:
                weights.append(self._weight(tensor, join_path(path, name)))
        if ScriptObject in map(type, vars(module).values()):
            weights += _packed_weights(module, path)
        return tuple(weights)

    def _weight(self, tensor: Tensor, name: str) -> Weight:
        first = self._first_holders.setdefault(id(tensor), name)
        self.parameters.setdefault(first, tensor)
        state = self._recorder.dispatch_mode.state_of(tensor)
        if state.weight is not None:
            self.weight_names.setdefault(state.weight, first)
        # As the model has it, unless it is empty until `forward` assigns to its `.data`.
        meta = state.weight.meta if state.weight and state.weight.meta.numel() else state.meta
        count = meta.numel()
        weight = new_weight(
            name,
            meta.shape,
            dtype_name(meta.dtype),
            count,
            count * meta.dtype.itemsize,
            tensor.requires_grad,
            shared_with=None if first is name else first,
            used=state.weight is not None and state.weight.used,
        )
        observer = self._recorder.observer
        return observer.annotate(tensor, weight) if observer else weight

    def _stored(self, module: nn.Module, path: str, key: str, packed: StoredWeight) -> Weight:
        """The record of a quantized or sharded weight: its plain shape, and its stored bytes."""
        name = join_path(path, key)
        first = self._first_holders.setdefault(id(packed), name)
        self.is_sharded |= packed.sharded
        self._has_packed = True
        tensor = dict(torch_private.own_parameters(module)).get(key)
        use = tensor.tensor_state.weight if isinstance(tensor, ShapeTensor) else None
        if use is not None:
            self.weight_names.setdefault(use, first)
        return Weight(
            name,
            packed.shape,
            packed.stored_as,
            prod(packed.shape),
            packed.nbytes,
            packed.like.requires_grad,
            shared_with=None if first is name else first,
            used=use is None or use.used,  # a real kernel reads it where we cannot see
        )

    def _buffers(
        self, module: nn.Module, original: nn.Module, weight_format: WeightFormat
    ) -> tuple[tuple[str, ...], int]:
        """The names of a module's buffers, and the bytes of those that no earlier module holds."""
        names: tuple[str, ...] = ()
        total = 0
        for name, tensor in torch_private.own_buffers(original):
            if is_lazy(tensor):  # the copy's has a size by now, if it ran
                tensor = getattr(module, name)
                tensor = None if is_lazy(tensor) else tensor
            if tensor is None or name in weight_format.holders:
                continue
            names += (name,)
            if id(tensor) not in self._counted_buffers:
                self._counted_buffers.add(id(tensor))
                total += tensor.numel() * tensor.itemsize
        return names, total


def _packed_weights(module: nn.Module, path: str) -> Iterator[Weight]:
    """The weights of one of torch's quantized layers, which keeps them inside C++ objects."""
    for attribute, value in vars(module).items():
        if type(value) is ScriptObject:
            for index, tensor in enumerate(torch_private.unpack_weights(value)):
                name, shape = join_path(path, f"{attribute}[{index}]"), tuple(tensor.shape)
                count, dtype = tensor.numel(), dtype_name(tensor.dtype)
                yield Weight(name, shape, dtype, count, count * tensor.itemsize, False, used=True)


def _attribute_holding(holder: Any, module: nn.Module) -> str | None:
    """The name under which a module that is not registered can be found in its caller."""
    for name, value in getattr(holder, "__dict__", {}).items():
        if value is module:
            return str(name)
        for key, item in parts_of(value):
            if item is module:
                is_registry = name.startswith("_") and isinstance(key, str)
                return (key if is_registry else f"{name}[{key}]").replace(".", "_")
    return None
