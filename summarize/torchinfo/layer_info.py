"""The entries of `summary_list`: one for each call of a module, and each container on the way."""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from math import prod

import torch
from torch import nn

from summarize.api.result import Summary, graph_of
from summarize.records.graph import Call, TensorInfo
from summarize.records.paths import lineage


@dataclass(eq=False, repr=False)
class LayerInfo:
    """One call of a module, with the fields of torchinfo's class of this name.

    The parameter counts include those of the children. `macs` does not, so it sums to the total.
    """

    var_name: str
    class_name: str
    depth: int
    depth_index: int
    parent_info: LayerInfo | None
    module: nn.Module | None  # None once it has been pickled
    num_params: int
    trainable_params: int
    param_bytes: int
    kernel_size: int | list[int] | None
    is_leaf_layer: bool
    is_recursive: bool
    executed: bool = False
    input_size: list[int] = field(default_factory=list)
    output_size: list[int] = field(default_factory=list)
    output_bytes: int = 0
    macs: int = 0
    children: list[LayerInfo] = field(default_factory=list)  # at every depth below

    @property
    def trainable(self) -> str:
        """In torchinfo's words: "True", "False", "Partial", or "--" without parameters."""
        if self.num_params == 0:
            return "--"
        if self.trainable_params == 0:
            return "False"
        return "True" if self.trainable_params == self.num_params else "Partial"

    @property
    def layer_id(self) -> int:
        """A number that is the same for all calls of one module."""
        return id(self if self.module is None else self.module)

    def leftover_params(self) -> int:
        """The number of parameters that belong to none of the `children`."""
        own = (c for c in self.children if c.parent_info is self and not c.is_recursive)
        return self.num_params - sum(child.num_params for child in own)

    def get_layer_name(self, show_var_name: bool, show_depth: bool) -> str:
        """The layer's label in torchinfo's table, such as `Conv2d (stem): 1-1`."""
        name = self.class_name
        if show_var_name:
            name += f" ({self.var_name})"
        if show_depth and self.depth > 0:
            name += f": {self.depth}-{self.depth_index}"
        return name

    def __repr__(self) -> str:
        return f"{self.class_name}: {self.depth}"


def layer_infos(summary: Summary, model: nn.Module | None) -> list[LayerInfo]:
    """An entry for each call in the summary, or for each module if it had no input."""
    graph = graph_of(summary)
    modules = dict(model.named_modules()) if model is not None else {}
    parents = {module.path.rpartition(".")[0] for module in graph.modules[1:]}
    infos: list[LayerInfo] = []
    latest: dict[str, LayerInfo] = {}
    at_depth: Counter[int] = Counter()

    def add(path: str) -> LayerInfo:
        parent_path, _, name = path.rpartition(".")
        parent = None
        if path:  # a container such as ModuleList is never called, so it may have no entry yet
            parent = latest.get(parent_path) or add(parent_path)
        found, depth = summary[path], len(list(lineage(path))) - 1
        at_depth[depth] += 1
        info = LayerInfo(
            var_name=name or found.type,
            class_name=found.type,
            depth=depth,
            depth_index=at_depth[depth],
            parent_info=parent,
            module=modules.get(path),
            num_params=found.params,
            trainable_params=found.trainable_params,
            param_bytes=found.param_bytes,
            kernel_size=_kernel_size(found.settings),
            is_leaf_layer=path not in parents,
            is_recursive=path in latest,
        )
        infos.append(info)
        latest[path] = info
        while parent:
            parent.children.append(info)
            parent = parent.parent_info
        return info

    if graph.measured:
        called = [_with_call(add(call.module), call) for call in graph.calls]
        for node in graph.nodes:
            called[node.call].macs += node.macs
    else:
        for path in summary:
            add(path)
    return infos


def bytes_of(tensor: TensorInfo) -> int:
    itemsize: int = getattr(torch, tensor.dtype).itemsize
    return prod(tensor.shape) * itemsize


def _with_call(info: LayerInfo, call: Call) -> LayerInfo:
    info.executed = True
    if call.inputs:
        info.input_size = list(call.inputs[0].shape)
    if call.outputs:
        info.output_size = list(call.outputs[0].shape)
        info.output_bytes = bytes_of(call.outputs[0])
    return info


def _kernel_size(settings: str) -> int | list[int] | None:
    """Read `kernel_size` from the text of a module's `extra_repr`."""
    found = re.search(r"kernel_size=(\d+|[(\[][\d, ]+[)\]])", settings)
    size = ast.literal_eval(found[1]) if found else None
    return list(size) if isinstance(size, tuple) else size
