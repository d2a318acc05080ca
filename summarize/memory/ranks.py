"""One rank of several: the memory that DistributedDataParallel and `fully_shard` add and save."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from summarize.engine.dataflow import Storage
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import tensors_in
from summarize.engine.tensors.weight_formats import StoredWeight

_BUCKET_BYTES = 25 << 20


class Rank:
    """A process that is alone. The others hear of the same moments of a step."""

    def __init__(self, dispatch_mode: ShapeMode, model: nn.Module) -> None:
        self.dispatch_mode = dispatch_mode
        self.parameters: list[Tensor] = list(model.parameters())  # as the optimizer gets them
        self.streams: dict[int, str] = {}  # for the allocator, which has pools for each

    def call(self, module: nn.Module, call: Callable[[], Any], *, in_backward: bool) -> Any:
        return call()

    def end_backward(self) -> None:
        pass

    def as_optimized(self, parameter: Tensor) -> Tensor:
        """For an optimizer that took its parameters from the model."""
        return parameter


class Replica(Rank):
    """DDP has a second copy of the gradients in its buckets, unless they are views of those."""

    def __init__(self, dispatch_mode: ShapeMode, model: nn.Module, *, as_views: bool) -> None:
        super().__init__(dispatch_mode, model)
        sizes = [0]
        for parameter in reversed(self.parameters):
            if parameter.requires_grad:
                sizes += [0] * (sizes[-1] >= _BUCKET_BYTES)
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


@dataclass(eq=False)
class _Unit:
    """The parameters that are gathered together."""

    weights: list[tuple[Tensor, Tensor, int]]  # each whole, its shard, and its gathered bytes
    modules: set[nn.Module]  # the blocks in it, itself included
    keeps_gathered: bool  # from forward to backward
    incoming: Storage | None = None  # the flat result of the all-gather
    gathered: list[Storage] = field(default_factory=list)


class Shard(Rank):
    """FSDP, in the order of _fsdp_param_group.py.

    The model's parameters keep their shapes but take no memory, and the optimizer gets shards.
    `blocks` says of each whether it stays gathered until backward.
    `stored` has what a model that came sharded keeps of each.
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
        for module in model.modules() if precision else ():
            if getattr(module, "running_mean", None) is not None:  # it must match the weight
                module.running_mean, module.running_var = (
                    module.get_buffer(f"running_{name}").to(precision) for name in ("mean", "var")
                )
        self._root = self._units[id(model)]
        self._shards = {w: shard for unit in self._units.values() for w, shard, _ in unit.weights}
        self.parameters = [self._shards[weight] for weight in model.parameters()]
        self._order: list[_Unit] = []  # as their forward passes ended
        self._open: list[_Unit] = []  # whose gradients are being computed
        self._in_flight: Storage | None = None  # a buffer that is kept for the next to overlap

    def _sharded(self, weight: Tensor) -> tuple[Tensor, Tensor, int]:
        meta, storage = (
            self.dispatch_mode.state_of(weight).meta,
            self.dispatch_mode.state_of(weight).storage,
        )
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
        itemsize = weight.itemsize if dtype.is_floating_point else 1
        return (
            weight,
            shard.requires_grad_(weight.requires_grad),
            prod(shape) * self._ranks * itemsize,
        )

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
        self._order += [unit] * torch.is_grad_enabled()
        for tensor in tensors_in(output, 1):
            if tensor.requires_grad:
                tensor.register_hook(partial(self._on_gradient, unit))
        return output

    def end_backward(self) -> None:
        for unit in [*self._open[::-1], *self._units.values()]:
            self._reduce(unit)
        self._open, self._order, self._in_flight = [], [], None

    def _fetch(self, unit: _Unit) -> None:
        if not (unit.incoming or unit.gathered) and unit.weights:
            unit.incoming = Storage(
                self.dispatch_mode.tracker, sum(size for *_, size in unit.weights)
            )
            self._on_stream("all-gather", unit.incoming)

    def _on_stream(self, stream: str, storage: Storage) -> None:
        if (number := self.dispatch_mode.tracker.number_of(storage)) is not None:
            self.streams[number] = stream

    def _unshard(self, unit: _Unit) -> Storage | None:
        """Returns the flat buffer that the parameters were copied out of."""
        self._fetch(unit)
        flat, unit.incoming = unit.incoming, None
        if flat:
            if not self._open:
                self._in_flight = None
            unit.gathered = [Storage(self.dispatch_mode.tracker, size) for *_, size in unit.weights]
        return flat

    def _on_gradient(self, unit: _Unit, _: Tensor) -> None:
        self._begin_backward(unit)

    def _begin_backward(self, unit: _Unit) -> None:
        if unit in self._open:
            return
        # Another is done unless one lies within the other.
        for done in [other for other in self._open if other.modules.isdisjoint(unit.modules)]:
            self._reduce(done)
            self._open.remove(done)
        self._open.append(unit)
        self._unshard(unit)
        if unit in self._order[1:]:
            self._fetch(self._order[self._order.index(unit) - 1])

    def _reduce(self, unit: _Unit) -> None:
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
    """What people wrap: the members of the outermost lists of modules with parameters."""
    children = [child for child in module.children() if next(child.parameters(), None) is not None]
    is_list = isinstance(module, (nn.ModuleList, nn.Sequential)) and len(children) > 1
    for child in children:
        is_block = is_list and not isinstance(child, (nn.ModuleList, nn.Sequential))
        is_plain_list = not any(map(torch_private.children_of, child.children()))
        yield from [child] if is_block or (is_list and is_plain_list) else blocks_of(child)
