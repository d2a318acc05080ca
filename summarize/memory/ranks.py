"""One rank of several: the memory that DistributedDataParallel and `fully_shard` add and save."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from summarize.engine.dataflow import Storage
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import tensors_in
from summarize.engine.tensors.weight_formats import StoredWeight

_BUCKET_BYTES = 25 << 20


class Rank:
    """One process that trains alone. Subclasses add what DDP and FSDP do around a step."""

    def __init__(self, dispatch_mode: ShapeMode, model: nn.Module) -> None:
        self.dispatch_mode = dispatch_mode
        self.parameters: list[Tensor] = list(model.parameters())  # as the optimizer gets them
        self.streams: dict[int, str] = {}  # for the allocator, which has pools for each

    def call(self, module: nn.Module, call: Callable[[], Any], *, in_backward: bool) -> Any:
        """Make a call of a module, with whatever the rank does before and after it."""
        return call()

    def end_backward(self) -> None:
        """Finish what a backward pass left open."""

    def as_optimized(self, parameter: Tensor) -> Tensor:
        """The tensor that an optimizer updates in place of this parameter of the model."""
        return parameter


class Replica(Rank):
    """A rank of DDP. Its buckets are a second copy of the gradients, unless those are views."""

    def __init__(self, dispatch_mode: ShapeMode, model: nn.Module, *, as_views: bool) -> None:
        super().__init__(dispatch_mode, model)
        sizes = [0]
        for parameter in reversed(self.parameters):
            if parameter.requires_grad:
                if sizes[-1] >= _BUCKET_BYTES:
                    sizes.append(0)
                sizes[-1] += parameter.nbytes
                if as_views:
                    parameter.register_post_accumulate_grad_hook(self._into_bucket)
        self._buckets = [Storage(dispatch_mode.tracker, size) for size in sizes]
        if not hasattr(model, "no_sync"):
            vars(model)["no_sync"] = nullcontext

    def _into_bucket(self, parameter: Tensor) -> None:
        assert parameter.grad is not None
        storage = self.dispatch_mode.state_of(parameter.grad).storage
        storage.grow(-storage.nbytes)


class _ShardedWeight(NamedTuple):
    full: Tensor  # the model's parameter
    shard: Tensor
    gathered_bytes: int


@dataclass(eq=False)
class _Unit:
    """The parameters that FSDP gathers together, and the memory that they have at present."""

    weights: list[_ShardedWeight]
    modules: set[nn.Module]  # the blocks in it, itself included
    keeps_gathered: bool  # from forward to backward
    incoming: Storage | None = None  # the flat result of the all-gather
    gathered: list[Storage] = field(default_factory=list)


class Shard(Rank):
    """A rank of FSDP. It gathers and frees memory in the order of torch's _fsdp_param_group.py.

    The model's parameters keep their shapes but take no memory, and the optimizer gets shards.
    `blocks` has the wrapped modules, and says of each whether it stays gathered until backward.
    `stored` has, for a model that was already sharded, what it keeps of each parameter, by id.
    """

    def __init__(
        self,
        dispatch_mode: ShapeMode,
        model: nn.Module,
        blocks: Mapping[nn.Module, bool],
        ranks: int,
        precision: torch.dtype | None,
        stored: Mapping[int, StoredWeight],
    ) -> None:
        super().__init__(dispatch_mode, model)
        self._ranks, self._precision, self._stored = ranks, precision, stored
        self._units: dict[int, _Unit] = {}
        taken: set[Tensor] = set()
        for block in [*reversed(list(blocks)), model]:  # inner ones first
            own = [weight for weight in block.parameters() if weight not in taken]
            taken.update(own)
            within = {m for m in block.modules() if m in blocks}
            unit = _Unit(list(map(self._sharded, own)), within, block is model or blocks[block])
            self._units.setdefault(id(block), unit)
        for module in model.modules():
            # A norm's statistics must have the dtype of its weight.
            if precision and getattr(module, "running_mean", None) is not None:
                module.running_mean, module.running_var = (
                    module.get_buffer(f"running_{name}").to(precision) for name in ("mean", "var")
                )
        self._root = self._units[id(model)]
        self._shards = {w: shard for unit in self._units.values() for w, shard, _ in unit.weights}
        self.parameters = [self._shards[weight] for weight in model.parameters()]
        self._order: list[_Unit] = []  # in the order in which their forward calls ended
        self._in_backward: list[_Unit] = []  # whose gradients are being computed
        self._in_flight: Storage | None = None  # a buffer that is kept for the next to overlap

    def _sharded(self, weight: Tensor) -> _ShardedWeight:
        """Free a parameter's memory, and make this rank's shard of it."""
        state = self.dispatch_mode.state_of(weight)
        meta, storage = state.meta, state.storage
        known = self._stored.get(id(weight))
        dtype = known.like.dtype if known else meta.dtype
        rows = -(-prod(meta.shape[:1]) // self._ranks)
        shape = (rows, *meta.shape[1:])
        is_packed = not known and storage.nbytes < meta.numel() * dtype.itemsize
        if is_packed or not dtype.is_floating_point:  # codes, of less than a byte perhaps
            dtype, shape = torch.uint8, (storage.nbytes // (1 if known else self._ranks),)
        storage.grow(-storage.nbytes)
        if self._precision and dtype.is_floating_point:
            absent = StoredWeight(meta.shape, weight, "", 0)
            weight.data = self.dispatch_mode.absent_weight(absent, self._precision)
        shard = self.dispatch_mode.made_up(meta.fresh(shape, dtype))
        shard.requires_grad_(weight.requires_grad)
        itemsize = weight.itemsize if dtype.is_floating_point else 1
        return _ShardedWeight(weight, shard, prod(shape) * self._ranks * itemsize)

    def as_optimized(self, parameter: Tensor) -> Tensor:
        return self._shards.get(parameter, parameter)

    def call(self, module: nn.Module, call: Callable[[], Any], *, in_backward: bool) -> Any:
        unit = self._units.get(id(module))
        if unit is None:
            return call()
        if in_backward:  # a checkpoint runs it again
            self._begin_backward(unit)
            return call()
        self._in_flight = self._unshard(unit) or self._in_flight
        output = call()
        if unit is self._root:
            self._in_flight = None
        if not (unit.keeps_gathered and torch.is_grad_enabled()):
            unit.gathered = []
        if torch.is_grad_enabled():
            self._order.append(unit)
        for tensor in tensors_in(output, 1):
            if tensor.requires_grad:
                tensor.register_hook(lambda _: self._begin_backward(unit))
        return output

    def end_backward(self) -> None:
        for unit in [*self._in_backward[::-1], *self._units.values()]:
            self._reduce_scatter(unit)
        self._in_backward, self._order, self._in_flight = [], [], None

    def _all_gather(self, unit: _Unit) -> None:
        if not (unit.incoming or unit.gathered) and unit.weights:
            nbytes = sum(weight.gathered_bytes for weight in unit.weights)
            unit.incoming = Storage(self.dispatch_mode.tracker, nbytes)
            self._on_stream("all-gather", unit.incoming)

    def _on_stream(self, stream: str, storage: Storage) -> None:
        if (number := self.dispatch_mode.tracker.number_of(storage)) is not None:
            self.streams[number] = stream

    def _unshard(self, unit: _Unit) -> Storage | None:
        """Give a unit its full parameters. Returns the flat buffer that they were copied from."""
        self._all_gather(unit)
        flat, unit.incoming = unit.incoming, None
        if flat:
            if not self._in_backward:
                self._in_flight = None
            unit.gathered = [Storage(flat.tracker, w.gathered_bytes) for w in unit.weights]
        return flat

    def _begin_backward(self, unit: _Unit) -> None:
        if unit in self._in_backward:
            return
        # The backward pass of an earlier unit is over, unless one lies within the other.
        for done in [
            other for other in self._in_backward if other.modules.isdisjoint(unit.modules)
        ]:
            self._reduce_scatter(done)
            self._in_backward.remove(done)
        self._in_backward.append(unit)
        self._unshard(unit)
        if unit in self._order[1:]:  # prefetch the next one
            self._all_gather(self._order[self._order.index(unit) - 1])

    def _reduce_scatter(self, unit: _Unit) -> None:
        """Free a unit's full parameters, and turn their gradients into those of the shards."""
        unit.gathered, unit.incoming = [], None
        ready = [(weight, shard) for weight, shard, _ in unit.weights if weight.grad is not None]
        if not ready:
            return
        self._in_flight = None
        nbytes = sum(shard.numel() * self._ranks * weight.itemsize for weight, shard in ready)
        self._in_flight = Storage(self.dispatch_mode.tracker, nbytes)
        for weight, _ in ready:
            weight.grad = None
        sizes = [shard.numel() for _, shard in ready]
        with torch.no_grad():
            flat = ready[0][0].new_empty(sum(sizes))
            self._on_stream("reduce-scatter", self.dispatch_mode.state_of(flat).storage)
            flat = flat.to(ready[0][1].dtype)
            self._on_stream("reduce-scatter", self.dispatch_mode.state_of(flat).storage)
            for (_, shard), part in zip(ready, flat.split(sizes)):
                if shard.grad is None:
                    shard.grad = part.view(shard.shape).to(shard.dtype)


def blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """The modules that people shard: the members of the outermost lists that have parameters."""
    children = [child for child in module.children() if next(child.parameters(), None) is not None]
    is_list = isinstance(module, (nn.ModuleList, nn.Sequential)) and len(children) > 1
    for child in children:
        is_nested_list = isinstance(child, (nn.ModuleList, nn.Sequential))
        has_only_layers = not any(map(torch_private.children_of, child.children()))
        if is_list and (has_only_layers or not is_nested_list):
            yield child
        else:
            yield from blocks_of(child)
