"""Where ghosts come from before a pass, and what becomes of them after it."""

from __future__ import annotations

import gc
import weakref
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from summarize.engine.dataflow import Storage, TensorState, WeightUse
from summarize.engine.lazy_values import MADE_UP, MISSING, WEIGHTS, Content, Evaluator
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_tensor import (
    ShapeTensor,
    make_shape_tensor,
    materialize,
    shape_tensor_class,
)
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import (
    CPU,
    META,
    TensorMeta,
    contiguous_strides,
    is_ordinary,
    is_parameter,
)
from summarize.engine.tensors.weight_formats import StoredWeight

_MAX_BYTES_TO_MATERIALIZE = 256 << 20


class StandInMode(RecordingMode):
    """The half of the shape-only engine that has a ghost for each weight, buffer and input.

    Those of meta tensors claim to be on the CPU; with `on_cpu`, all do.
    """

    def __init__(self, evaluator: Evaluator, *, on_cpu: bool) -> None:
        super().__init__()
        self.evaluator = evaluator
        self.on_cpu = on_cpu
        self._outside_gradients: dict[Tensor, Tensor | None] = {}
        self._metas: dict[Any, tuple[TensorMeta, int]] = {}
        self._borrowed: dict[UntypedStorage, weakref.ref[Storage]] = {}

    def close(self) -> None:
        super().close()
        self.evaluator.finish()
        for tensor, gradient in self._outside_gradients.items():
            if tensor.grad is not gradient:  # a backward pass reached a tensor that has no twin
                tensor.grad = gradient

    def place(self, device: torch.device) -> torch.device:
        return CPU if self.on_cpu or device == META else device

    def state_of(self, tensor: Tensor) -> TensorState:
        if isinstance(tensor, ShapeTensor):
            return tensor.tensor_state
        state = super().state_of(tensor)
        if torch_private.is_transformed(tensor):
            return state
        if tensor.requires_grad and tensor.is_leaf:
            self._outside_gradients.setdefault(tensor, tensor.grad)
        if state.storage.content is None and is_ordinary(tensor):
            state.storage.content = _content_of(tensor, tensor.untyped_storage())
            if is_parameter(tensor):
                state.storage.content.depends |= WEIGHTS
        state.meta = state.meta._replace(device=self.place(state.meta.device))
        return state

    def stand_in_for(self, tensor: Tensor) -> Tensor:
        if not is_ordinary(tensor):
            return tensor  # no operator accepts it here, so none can change it
        facts = tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.storage_offset()
        meta, nbytes = self._placed(facts)
        memory = tensor.untyped_storage()
        # A batch that was sliced from a data set is not charged for all of it.
        known = self._borrowed.get(memory)
        if known and (storage := known()):
            storage.grow(min(nbytes, memory.nbytes() - storage.nbytes))
        else:
            content = _content_of(tensor, memory)
            storage = Storage(self.tracker, min(nbytes, memory.nbytes()), content)
            self._borrowed[memory] = weakref.ref(storage)
        shape_tensor = make_shape_tensor(
            TensorState(meta, storage), self.evaluator, tensor.requires_grad
        )
        if type(tensor) not in (nn.Parameter, Tensor):
            shape_tensor.__class__ = shape_tensor_class(type(tensor))
        if is_parameter(tensor):
            self.make_weight(shape_tensor)
        return shape_tensor

    def _placed(self, facts: Any) -> tuple[TensorMeta, int]:
        """A layout and its bytes. Weights that are alike share one, which is quick to compare."""
        known = self._metas.get(facts)
        if known is None:
            shape, stride, dtype, device, offset = facts
            meta = TensorMeta(tuple(shape), stride, dtype, self.place(device), offset)
            known = self._metas[facts] = meta, meta.element_bytes()
        return known

    def make_weight(self, shape_tensor: ShapeTensor) -> None:
        setattr(shape_tensor, torch_private.IS_PARAMETER, True)
        shape_tensor.tensor_state.weight = WeightUse()
        assert shape_tensor.tensor_state.storage.content is not None
        shape_tensor.tensor_state.storage.content.depends |= WEIGHTS

    def absent_weight(self, packed: StoredWeight, dtype: torch.dtype) -> ShapeTensor:
        """A weight whose values are out of reach, and that takes only the bytes that are stored."""
        shape, like = packed.shape, packed.like
        meta = TensorMeta(shape, contiguous_strides(shape), dtype, self.place(like.device))
        storage = Storage(self.tracker, packed.nbytes, Content(MISSING, filler=meta))
        shape_tensor = make_shape_tensor(
            TensorState(meta, storage), self.evaluator, like.requires_grad
        )
        self.make_weight(shape_tensor)
        return shape_tensor

    def decoded(self, weight: Tensor, dtype: torch.dtype) -> Tensor:
        """A packed weight as a fused kernel sees it: in floats that take no memory."""
        packed = self.state_of(weight)
        if weight.requires_grad:
            return weight.to(dtype)
        meta = packed.meta._replace(dtype=dtype)
        state = TensorState(meta, Storage(self.tracker, 0, Content(MISSING | WEIGHTS, filler=meta)))
        state.weight = packed.weight
        return make_shape_tensor(state, self.evaluator)

    def made_up(self, meta: TensorMeta, value: int | None = None) -> ShapeTensor:
        meta = meta._replace(device=self.place(meta.device))
        content = Content(MADE_UP if value is None else 0, filler=meta, fill_value=value)
        storage = Storage(self.tracker, meta.storage_bytes(), content)
        return make_shape_tensor(TensorState(meta, storage), self.evaluator)

    def alias(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, ShapeTensor):
            return super().alias(tensor)
        alias = make_shape_tensor(
            TensorState(tensor.tensor_state.meta, tensor.tensor_state.storage), self.evaluator
        )
        if type(tensor) is not ShapeTensor:
            alias.__class__ = type(tensor)
        return alias

    def settle(self, *, failed: bool) -> None:
        """Make real each ghost that is left where we could not undo it, as in an `lru_cache`.

        After a failure the traceback holds many, and those are left for a debugger.
        """
        alive = [reference for reference in self.evaluator.shape_tensors if reference() is not None]
        self.evaluator.shape_tensors.clear()
        if alive:
            gc.collect(0)
        room = _MAX_BYTES_TO_MATERIALIZE
        for reference in alive:
            if (shape_tensor := reference()) is not None and (
                shape_tensor.tensor_state.storage.is_constant or not failed
            ):
                room -= shape_tensor.tensor_state.meta.storage_bytes()
                if room >= 0:
                    with suppress(RuntimeError, TypeError):  # it then computes itself when used
                        materialize(shape_tensor)


def _content_of(tensor: Tensor, memory: UntypedStorage) -> Content:
    if not tensor.is_meta:
        return Content(0, data=memory)
    return Content(
        MISSING,
        filler=TensorMeta((memory.nbytes() // tensor.element_size(),), (1,), tensor.dtype, CPU),
    )
