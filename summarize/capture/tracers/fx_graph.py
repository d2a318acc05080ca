"""A torch.fx graph, built from calls on tensors through a table from tensor to node."""

from __future__ import annotations

import enum
import numbers
import operator
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, fx, nn

from summarize.capture.recording.recorder import Recorder
from summarize.engine.dataflow import Storage
from summarize.engine.operators.names import function_name
from summarize.engine.shape_tensor import ShapeTensor
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import (
    attributes_of,
    is_record,
    part_name,
    parts_of,
    tensors_in,
    tuple_like,
)
from summarize.records.unsupported import NoTrueGraph

# Values that can be written in a graph's code.
LITERALS = frozenset(
    {int, float, bool, str, type(None), type(...), torch.dtype, torch.device, torch.layout}
    | {torch.memory_format}
)
# Values that have no tensor inside, and become the graph's attributes.
_INERT = (type, enum.Enum, numbers.Number, bytes, range, torch.ScriptObject)
_CONTAINERS = (tuple, list, dict, set, deque)


class GraphBuilder:
    """Adds nodes as calls happen, and raises NoTrueGraph for what no node can stand for.

    It keeps no tensor alive, as that would change the peak. So it only numbers the layers and
    tensors that the graph refers to; `ModuleBuilder` holds them too.
    """

    def __init__(self, recorder: Recorder, originals: Mapping[int, Any]) -> None:
        self.graph = fx.Graph()
        self._recorder = recorder
        self.originals = originals  # the user's object for the id of each copy
        self._state_of = recorder.dispatch_mode.state_of  # each tensor's state holds its node
        self.copies_read: dict[int, Tensor] = {}  # the originals of the tensors that have nodes
        self._computed: WeakSet[Storage] = WeakSet()
        self._rebuilt: dict[int, fx.Node] = {}  # within one call, so an object is made once

    def add_inputs(self, arguments: dict[str, Any]) -> None:
        nodes = {name: self._add("placeholder", name, (), {}, x) for name, x in arguments.items()}
        for name, node in nodes.items():
            self._take_input(node, arguments[name], name)

    def add_call(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> fx.Node:
        """Add a node for a call of a torch function or a layer, which has just given `result`."""
        if torch_private.transforms_are_active():
            raise NoTrueGraph("it uses a transform such as vmap")
        kind = "call_function"
        if isinstance(func, nn.Module):
            kind, func = "call_module", self._hold(func)
        elif (name := func.__name__) == "backward":
            raise NoTrueGraph("it runs a backward pass")
        elif name in ("__get__", "__set__"):
            args = (args[0], function_name(func), *args[1:])
            func = getattr if name == "__get__" else setattr
        named = dict(zip(kwargs, self._arguments(kwargs.values()))) if kwargs else kwargs
        node = self._add(kind, func, self._arguments(args), named, result)
        if type(result) is ShapeTensor:
            result.tensor_state.node = node
        else:
            self._bind(node, result)
        self._rebuilt.clear()
        return node

    def add_alias(self, alias: Tensor, tensor: Tensor) -> None:
        self._state_of(alias).node = self._argument(tensor)

    def add_output(self, output: Any) -> None:
        self._add("output", "output", (self._argument(output),), {}, output)

    def _has(self, tensor: Tensor) -> bool:
        node = self._state_of(tensor).node
        return node is not None and node.graph is self.graph  # a cache may hold an earlier pass's

    def _add(self, kind: str, target: Any, args: Any, kwargs: Any, value: Any) -> fx.Node:
        """Append a node whose result is `value`."""
        return torch_private.append_node(self.graph, kind, target, args, kwargs)

    def _hold(self, value: Any) -> str:
        """The target that stands for a layer, a tensor or another object."""
        return f"held_{id(value)}"

    def _bind(self, node: fx.Node, value: Any) -> None:
        if isinstance(value, Tensor):
            state = self._state_of(value)
            state.node = node
            if not isinstance(value, ShapeTensor):
                self._computed.add(state.storage)
        elif isinstance(value, (tuple, list, dict)):
            for key, part in parts_of(value):
                if tensors_in(part, 0):
                    self._bind(self._add_part(node, value, key, part), part)

    def _add_part(self, node: fx.Node, whole: Any, key: Any, part: Any) -> fx.Node:
        by_name = isinstance(key, str) and not isinstance(whole, Mapping)
        getter: Any = getattr if by_name else operator.getitem
        return self._add("call_function", getter, (node, self._argument(key)), {}, part)

    def _take_input(self, node: fx.Node, value: Any, name: str) -> None:
        """Give each tensor in an input its node. All else is fixed, so the graph checks it."""
        if isinstance(value, Tensor) and not self._has(value):
            self._state_of(value).node = node
        elif not isinstance(value, Tensor) and tensors_in(value):
            if isinstance(value, (dict, list, tuple)):
                count = self._add("call_function", len, (node,), {}, len(value))
                self._take_input(count, len(value), f"len({name})")
            for key, part in parts_of(value):
                self._take_input(self._add_part(node, value, key, part), part, part_name(name, key))
        elif hasattr(value, "__array_interface__"):
            raise NoTrueGraph(f"the input `{name}` is not a tensor")
        else:
            plain = type(value) in LITERALS or isinstance(value, Tensor)
            traced = self._argument(value) if plain else self._attribute(value)
            self._add("call_function", require_same, (name, node, traced), {}, None)

    def _arguments(self, values: Any) -> tuple[Any, ...]:
        arguments = []
        for value in values:
            if (
                type(value) is ShapeTensor
                and (node := value.tensor_state.node)
                and node.graph is self.graph
            ):
                value = node
            elif type(value) not in LITERALS:
                value = self._argument(value)
            arguments.append(value)
        return tuple(arguments)

    def _argument(self, value: Any) -> Any:
        """The value as a node's argument."""
        kind: Any = type(value)
        if issubclass(kind, Tensor):
            state = self._state_of(value)
            if state.node is None or state.node.graph is not self.graph:
                state.node = self._outside_tensor(value)
            return state.node
        if kind in LITERALS:
            return value
        if kind is tuple or kind is torch.Size:
            return self._arguments(value)
        if kind is list:
            return list(self._arguments(value))
        if kind is slice:
            return slice(*self._arguments((value.start, value.stop, value.step)))
        if kind is dict and LITERALS.issuperset(map(type, value)):
            return dict(zip(value, self._arguments(value.values())))
        is_copy = issubclass(kind, nn.Module) and id(value) in self.originals
        if is_copy or issubclass(kind, _INERT):
            return self._attribute(value)
        if hasattr(value, "__array_interface__"):  # the model may change it, later or through torch
            return self._add("call_method", "copy", (self._attribute(value.copy()),), {}, value)
        if id(value) not in self._rebuilt:
            self._rebuilt[id(value)] = self._add_rebuilt(value)
        return self._rebuilt[id(value)]

    def _add_rebuilt(self, value: Any) -> fx.Node:
        kind: Any = type(value)
        if issubclass(kind, _CONTAINERS):
            items = list(value.items() if issubclass(kind, dict) else value)
        elif is_record(kind):
            items = []
        else:
            raise NoTrueGraph(f"a graph cannot hold a {kind.__name__}")
        parts = self._arguments((kind, items, attributes_of(value)))
        return self._add("call_function", rebuild, parts, {}, value)

    def _outside_tensor(self, tensor: Tensor) -> fx.Node:
        """A node for a weight, a buffer or a constant."""
        is_new = isinstance(tensor, ShapeTensor) and not tensor.evaluator.finished
        if id(tensor) in self.originals:
            self.copies_read[id(tensor)] = self.originals[id(tensor)]
        elif is_new or self._state_of(tensor).storage in self._computed:
            raise NoTrueGraph("it makes a tensor or a parameter without a torch function")
        return self._attribute(tensor)

    def _attribute(self, value: Any) -> fx.Node:
        return self._add("get_attr", self._hold(value), (), {}, value)


@fx.node.has_side_effect
def require_same(name: str, given: Any, traced: Any) -> None:
    """A graph's check that an input which it cannot vary is as it was in the trace."""
    if given is not traced and (isinstance(given, Tensor) or given != traced):
        wanted = (
            "the same tensor as an earlier input" if isinstance(traced, Tensor) else repr(traced)
        )
        raise ValueError(
            f"this graph is true only where `{name}` is {wanted}; trace the model again"
        )


def rebuild(kind: Any, items: list[Any], attributes: dict[str, Any]) -> Any:
    """A graph's way to make an object that the model made, without calling its constructor."""
    if issubclass(kind, tuple):
        return tuple_like(kind, items)
    whole = kind.__new__(kind)
    if issubclass(kind, dict):
        table: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        for key, item in items:
            table.__setitem__(whole, key, item)
    elif items:
        table = next(base for base in _CONTAINERS if issubclass(kind, base))
        table.__init__(whole, items)
    for name, value in attributes.items():
        object.__setattr__(whole, name, value)
    return whole
