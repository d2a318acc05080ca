"""The engine for real tensors: it runs each operator's kernel."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from summarize.engine.operators.macs import count_macs
from summarize.engine.operators.schema import flatten, map_metas
from summarize.engine.operators.seeded import PrivateRandom
from summarize.engine.recording_mode import SIZED_BY_INTEGERS, OpCall, RecordingMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import TensorMeta, is_ordinary, meta_of
from summarize.records import symptoms
from summarize.records.units import shape_text
from summarize.records.unsupported import NO_ROOM, WritesToWeights

# They hand a tensor's memory to Python without an operator.
_EXPORTS = {
    Tensor.numpy,
    Tensor.__array__,
    Tensor.__dlpack__,
    Tensor.data_ptr,
    Tensor.untyped_storage,
}
# An extension takes its results from these or from `empty`, and fills them through a pointer.
_ZEROS = {"zeros", "zeros_like", "new_zeros"}


class RealMode(RecordingMode):
    """Runs real kernels. If `isolated`, it leaves the user's generators and tensors alone."""

    def __init__(
        self, *, isolated: bool, copy_weights: bool = False, contrast: bool = False
    ) -> None:
        super().__init__()
        self._random = PrivateRandom(contrast=contrast) if isolated else None
        self._copy_weights = copy_weights
        self._overwritten: list[tuple[weakref.ref[UntypedStorage], UntypedStorage]] = []

    def close(self) -> None:
        super().close()
        with torch_private.plain_torch():
            for reference, before in self._overwritten:
                if (memory := reference()) is not None and memory.nbytes() == before.nbytes():
                    memory.copy_(before)
        self._overwritten.clear()

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is Tensor.tolist or func in _EXPORTS:
            state = self.state_of(args[0])
            if self._random and is_ordinary(args[0]):
                self.unseen.note_export(state)
                self.unseen.watch(args[0], state)
            state.storage.is_constant &= func is Tensor.tolist
            self.note_value_read([state])
        return func(*args, **kwargs)

    def apply(self, call: OpCall) -> tuple[Any, int | None]:
        op, args, kwargs, step = call.op, call.args, call.kwargs, call.step
        # We cannot tell for a custom operator, and a sparse tensor's parts vary in length.
        unknown = op.namespace not in ("aten", "quantized") or (
            op.is_view and not call.states[0].meta.strided
        )
        if op.depends_on_values or op.name in SIZED_BY_INTEGERS or unknown:
            self.note_value_read(call.size_deciders())
        written = call.written()
        # Batch norm updates its running statistics without declaring it.
        statistics = flatten(args[3:5]) if "batch_norm" in op.name and len(args) > 5 else []
        for tensor in (*written, *statistics) if self._random else ():
            self._before_writing(tensor, is_sure=not statistics)
        result = self._random.run(op, args, kwargs) if self._random else op.func(*args, **kwargs)
        for tensor in written:
            state = self.state_of(tensor)
            state.meta = meta_of(tensor)
            if is_ordinary(tensor):
                state.storage = self.storage_behind(tensor)
            state.record_write(step)
        outputs = [self.state_of(tensor) for tensor in flatten(result)]
        for state in outputs:
            state.claim(step)
            state.storage.is_own |= not op.is_view
        if (op.leaves_unset or op.name in _ZEROS) and is_ordinary(result):
            with torch_private.plain_torch():
                result.zero_()  # what the memory last held might pass for a NaN
                if self._random:
                    self.unseen.watch(result, outputs[0])
        metas = [state.meta for state in outputs]
        macs = count_macs(op, call.frozen_args, call.frozen_kwargs, metas)
        return result, _macs_of_nested(call, result) if macs is None else macs

    def _before_writing(self, tensor: Tensor, *, is_sure: bool) -> None:
        storage = self.state_of(tensor).storage
        if storage.protected and is_sure:
            raise WritesToWeights
        if not storage.is_own and is_ordinary(tensor):  # it is a global's, say, and has no twin
            storage.is_own, memory = True, tensor.untyped_storage()
            with torch_private.plain_torch():
                self._overwritten.append((weakref.ref(memory), memory.clone()))

    def stand_in_for(self, tensor: Tensor) -> Tensor:
        is_weight = isinstance(tensor, nn.Parameter)
        borrowed = is_weight and not self._copy_weights
        with torch.no_grad():
            twin = tensor.detach() if borrowed else tensor.detach().clone()
        if is_weight:
            subclassed = type(tensor) is not nn.Parameter and type(twin) is Tensor
            twin = twin.as_subclass(type(tensor)) if subclassed else nn.Parameter(twin, False)
        twin.requires_grad_(tensor.requires_grad)
        storage = self.state_of(twin).storage
        storage.protected, storage.is_own = borrowed, not borrowed
        return twin

    def made_up(self, meta: TensorMeta, value: int | None = None) -> Tensor:
        assert self._random is not None
        try:
            return self._random.filler(meta, value, is_input=True)
        except RuntimeError as error:
            if not symptoms.lacks_memory(error):
                raise
            raise type(error)(f"cannot make a {shape_text(meta.shape)} input: {NO_ROOM}") from None


def _macs_of_nested(call: OpCall, result: Any) -> int | None:
    """The sum over a nested tensor's components, which are dense."""
    tensors = flatten([call.args, result])
    count = next((tensor.size(0) for tensor in tensors if tensor.is_nested), 0)
    if any(tensor.is_meta for tensor in tensors):
        return None
    parts = [t.unbind() if t.is_nested else [t] * count for t in tensors]
    total = 0
    for component in zip(*parts):
        metas = map(meta_of, component)
        args = map_metas(call.frozen_args, lambda _, rest=metas: next(rest))  # type: ignore[misc]
        macs = count_macs(call.op, args, call.frozen_kwargs, list(metas))
        if macs is None:
            return None
        total += macs
    return total if count else None
