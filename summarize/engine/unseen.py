"""Work that a model does outside torch's operators, as in NumPy or in a compiled extension.

We cannot count it, but we can tell that it happened: floats that nothing was seen to make turn up
after others were handed out, or memory changes between two operators.
"""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from summarize.engine.dataflow import MemoryTracker, Step, Storage, TensorState
from summarize.engine.tensors import torch_private

OUTSIDE_TORCH = "work outside torch"


class UnseenWork:
    """Marks the step that first meets the result of such work as uncounted."""

    def __init__(self, tracker: MemoryTracker) -> None:
        self.is_suspected = False
        self._tracker = tracker
        self._first_export: int | None = None
        self._exporters: list[Step] = []
        self._checksums: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()

    def note_export(self, state: TensorState) -> None:
        """Note that the tensor's values have left torch."""
        is_data = _is_bulk(state) or state.meta.dtype is torch.uint8  # as images are
        if is_data and state.producer and not state.storage.is_constant:
            self.is_suspected = True
            self._tracker.clock += 1  # so that all that is born from now on can be told by its age
            self._first_export = self._first_export or self._tracker.clock
            self._exporters += state.origins()

    def watch(self, tensor: Tensor, state: TensorState) -> None:
        """Note what a real tensor holds, as other code may be about to write to it."""
        if _is_bulk(state) and not tensor.is_meta:
            self.is_suspected = True
            self._checksums[state.storage] = _checksum(tensor)

    def check(self, step: Step, tensors: Iterable[Tensor], states: Iterable[TensorState]) -> None:
        """Blame the step if one of the tensors was made or changed outside torch."""
        for tensor, state in zip(tensors, states):
            before = self._checksums.pop(state.storage, None)
            if self._came_back(state) or (before is not None and before != _checksum(tensor)):
                self.blame(step, state)

    def blame(self, step: Step, state: TensorState) -> None:
        """Mark the step as uncounted, and make it depend on the steps whose values left torch."""
        if _is_bulk(state):
            state.storage.is_constant = False
            if state.producer is None:
                state.claim(step)
            step.leave_uncounted(OUTSIDE_TORCH)
            step.sources.update({source: None for source in self._exporters if source is not step})
            self._exporters.clear()

    def _came_back(self, state: TensorState) -> bool:
        has_no_origin = state.producer is None and state.weight is None
        first = self._first_export
        return has_no_origin and first is not None and state.storage.born >= first


def _is_bulk(state: TensorState) -> bool:
    """Whether the tensor could be the operand or the result of a product. Indices cannot."""
    meta = state.meta
    is_numeric = meta.dtype.is_floating_point or meta.dtype.is_complex
    return is_numeric and meta.strided and meta.numel() > 1


def bytes_in(memory: UntypedStorage) -> Tensor:
    with torch_private.plain_torch():
        return torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)


def _checksum(tensor: Tensor) -> int:
    with torch_private.plain_torch():
        data = bytes_in(tensor.untyped_storage())
        return int(data[: len(data) // 8 * 8].view(torch.int64).sum())
