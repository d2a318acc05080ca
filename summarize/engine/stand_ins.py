"""Where ghosts come from before a pass, and what becomes of them after it."""

from __future__ import annotations

import gc
import weakref
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from summarize.engine.dataflow import Storage, Track, WeightUse
from summarize.engine.lazy_values import MADE_UP, MISSING, WEIGHTS, Content, Evaluator
from summarize.engine.recording_mode import Engine
from summarize.engine.shape_tensor import Ghost, embody, ghost_class, make_ghost
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import (
    CPU,
    META,
    Layout,
    contiguous_strides,
    is_ordinary,
    is_parameter,
)
from summarize.engine.tensors.weight_formats import Packed

_MAX_BYTES_TO_EMBODY = 256 << 20


class GhostSupply(Engine):
    """The half of the shape-only engine that has a ghost for each weight, buffer and input.

    Those of meta tensors claim to be on the CPU; with `on_cpu`, all do.
    """

    def __init__(self, evaluator: Evaluator, *, on_cpu: bool) -> None:
        super().__init__()
        self.evaluator = evaluator
        self.on_cpu = on_cpu
        self._outside_gradients: dict[Tensor, Tensor | None] = {}
        self._layouts: dict[Any, tuple[Layout, int]] = {}
        self._borrowed: dict[UntypedStorage, weakref.ref[Storage]] = {}

    def close(self) -> None:
        super().close()
        self.evaluator.finish()
        for tensor, gradient in self._outside_gradients.items():
            if tensor.grad is not gradient:  # a backward pass reached a tensor that has no twin
                tensor.grad = gradient

    def place(self, device: torch.device) -> torch.device:
        return CPU if self.on_cpu or device == META else device

    def track(self, tensor: Tensor) -> Track:
        if isinstance(tensor, Ghost):
            return tensor.track
        track = super().track(tensor)
        if torch_private.is_transformed(tensor):
            return track
        if tensor.requires_grad and tensor.is_leaf:
            self._outside_gradients.setdefault(tensor, tensor.grad)
        if track.storage.content is None and is_ordinary(tensor):
            track.storage.content = _content_of(tensor, tensor.untyped_storage())
            if is_parameter(tensor):
                track.storage.content.depends |= WEIGHTS
        track.layout = track.layout._replace(device=self.place(track.layout.device))
        return track

    def stand_in_for(self, tensor: Tensor) -> Tensor:
        if not is_ordinary(tensor):
            return tensor  # no operator accepts it here, so none can change it
        facts = tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.storage_offset()
        layout, nbytes = self._placed(facts)
        memory = tensor.untyped_storage()
        # A batch that was sliced from a data set is not charged for all of it.
        known = self._borrowed.get(memory)
        if known and (storage := known()):
            storage.grow(min(nbytes, memory.nbytes() - storage.nbytes))
        else:
            content = _content_of(tensor, memory)
            storage = Storage(self.ledger, min(nbytes, memory.nbytes()), content)
            self._borrowed[memory] = weakref.ref(storage)
        ghost = make_ghost(Track(layout, storage), self.evaluator, tensor.requires_grad)
        if type(tensor) not in (nn.Parameter, Tensor):
            ghost.__class__ = ghost_class(type(tensor))
        if is_parameter(tensor):
            self.make_weight(ghost)
        return ghost

    def _placed(self, facts: Any) -> tuple[Layout, int]:
        """A layout and its bytes. Weights that are alike share one, which is quick to compare."""
        known = self._layouts.get(facts)
        if known is None:
            shape, stride, dtype, device, offset = facts
            layout = Layout(tuple(shape), stride, dtype, self.place(device), offset)
            known = self._layouts[facts] = layout, layout.element_bytes()
        return known

    def make_weight(self, ghost: Ghost) -> None:
        setattr(ghost, torch_private.IS_PARAMETER, True)
        ghost.track.weight = WeightUse()
        assert ghost.track.storage.content is not None
        ghost.track.storage.content.depends |= WEIGHTS

    def absent_weight(self, packed: Packed, dtype: torch.dtype) -> Ghost:
        """A weight whose values are out of reach, and that takes only the bytes that are stored."""
        shape, like = packed.shape, packed.like
        layout = Layout(shape, contiguous_strides(shape), dtype, self.place(like.device))
        storage = Storage(self.ledger, packed.nbytes, Content(MISSING, filler=layout))
        ghost = make_ghost(Track(layout, storage), self.evaluator, like.requires_grad)
        self.make_weight(ghost)
        return ghost

    def decoded(self, weight: Tensor, dtype: torch.dtype) -> Tensor:
        """A packed weight as a fused kernel sees it: in floats that take no memory."""
        packed = self.track(weight)
        if weight.requires_grad:
            return weight.to(dtype)
        layout = packed.layout._replace(dtype=dtype)
        track = Track(layout, Storage(self.ledger, 0, Content(MISSING | WEIGHTS, filler=layout)))
        track.weight = packed.weight
        return make_ghost(track, self.evaluator)

    def made_up(self, layout: Layout, value: int | None = None) -> Ghost:
        layout = layout._replace(device=self.place(layout.device))
        content = Content(MADE_UP if value is None else 0, filler=layout, fill_value=value)
        storage = Storage(self.ledger, layout.storage_bytes(), content)
        return make_ghost(Track(layout, storage), self.evaluator)

    def alias(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Ghost):
            return super().alias(tensor)
        alias = make_ghost(Track(tensor.track.layout, tensor.track.storage), self.evaluator)
        if type(tensor) is not Ghost:
            alias.__class__ = type(tensor)
        return alias

    def settle(self, *, failed: bool) -> None:
        """Make real each ghost that is left where we could not undo it, as in an `lru_cache`.

        After a failure the traceback holds many, and those are left for a debugger.
        """
        alive = [reference for reference in self.evaluator.ghosts if reference() is not None]
        self.evaluator.ghosts.clear()
        if alive:
            gc.collect(0)
        room = _MAX_BYTES_TO_EMBODY
        for reference in alive:
            if (ghost := reference()) is not None and (
                ghost.track.storage.is_constant or not failed
            ):
                room -= ghost.track.layout.storage_bytes()
                if room >= 0:
                    with suppress(RuntimeError, TypeError):  # it then computes itself when used
                        embody(ghost)


def _content_of(tensor: Tensor, memory: UntypedStorage) -> Content:
    if not tensor.is_meta:
        return Content(0, data=memory)
    return Content(
        MISSING, filler=Layout((memory.nbytes() // tensor.element_size(),), (1,), tensor.dtype, CPU)
    )
