"""Memory that a shape-only tensor shares with a NumPy array, so each sees the other's writes."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from summarize.engine.dataflow import Storage, TensorState
from summarize.engine.lazy_values import Evaluator, LazyData
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import CPU, TensorMeta
from summarize.engine.unseen import bytes_in

_MAX_BYTES = 64 << 20  # a larger array is data, and we take it to be only read


@dataclass(eq=False)
class _Array:
    live: Tensor  # the bytes that NumPy has
    known: Tensor  # what they were when we last looked
    is_ours: bool  # whether it came from `tensor.numpy()`. If not, it may be a global of the user's


class SharedArrays:
    """The storages that are shared with an array. Their contents are copies of its bytes."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.any = False
        self._evaluator = evaluator
        self._arrays: WeakKeyDictionary[Storage, _Array] = WeakKeyDictionary()

    def export(self, storage: Storage, value: Tensor) -> Tensor:
        """A tensor for NumPy to have, like `value`, which is a view of the storage's content."""
        with torch_private.plain_torch():
            if storage not in self._arrays:
                known = bytes_in(value.untyped_storage())
                self.any, self._arrays[storage] = True, _Array(known.clone(), known, is_ours=True)
            memory = self._arrays[storage].live.untyped_storage()
            exported = value.new_empty(0)
            return exported.set_(memory, value.storage_offset(), value.shape, value.stride())

    def note_import(self, storage: Storage, memory: UntypedStorage) -> None:
        """Follow a literal's memory if it is an array's, as after `torch.from_numpy`."""
        if not memory.resizable() and 0 < memory.nbytes() <= _MAX_BYTES:
            live = bytes_in(memory)
            self.any, self._arrays[storage] = True, _Array(live, live, is_ours=False)
            self._copy_to_storage(storage)

    def take_numpys_writes(self, state: TensorState) -> bool:
        """Take in what NumPy has written to the tensor's memory, and say whether it has."""
        array = self._arrays.get(state.storage)
        with torch_private.plain_torch():
            if array is None or array.live.equal(array.known):
                return False
        self._copy_to_storage(state.storage)
        return True

    def show_to_numpy(self, state: TensorState) -> None:
        """Pass on what torch has written, but never made-up values to an array of the user's."""
        array, content = self._arrays.get(state.storage), state.storage.content
        if array and content and (array.is_ours or not content.depends):
            whole = TensorMeta((len(array.live),), (1,), array.live.dtype, CPU)
            with torch_private.plain_torch():
                array.known = self._evaluator.value(content, whole)
                array.live.copy_(array.known)

    def _copy_to_storage(self, storage: Storage) -> None:
        array = self._arrays[storage]
        with torch_private.plain_torch():
            array.known = array.live.clone()
        assert storage.content is not None
        storage.content = LazyData(storage.content.depends, data=array.known.untyped_storage())
