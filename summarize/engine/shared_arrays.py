"""Memory that a shape-only tensor shares with a NumPy array: each sees the other's writes."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from summarize.engine.dataflow import Storage, TensorState
from summarize.engine.lazy_values import MISSING, WEIGHTS, Content, Evaluator
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import CPU, TensorMeta
from summarize.engine.unseen import bytes_in

_MAX_BYTES = 64 << 20  # of an array that we did not lend. A larger one is data, and is only read.


@dataclass(eq=False)
class _Loan:
    live: Tensor  # the bytes that NumPy has
    known: Tensor  # what they were when we last looked
    is_ours: bool  # whether the model asked for the array, and so means to read it


class Loans:
    """The storages that are shared. Contents never change, so each gets a copy of the bytes."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.any = False
        self._evaluator = evaluator
        self._loans: WeakKeyDictionary[Storage, _Loan] = WeakKeyDictionary()
        self._overwritten: dict[_Loan, Tensor] = {}

    def lend(self, storage: Storage, value: Tensor) -> Tensor:
        """A tensor like `value`, which is a view of the storage's content, for NumPy to have."""
        with torch_private.plain_torch():
            if storage not in self._loans:
                known = bytes_in(value.untyped_storage())
                self.any, self._loans[storage] = True, _Loan(known.clone(), known, is_ours=True)
            memory = self._loans[storage].live.untyped_storage()
            lent = value.new_empty(0)
            return lent.set_(memory, value.storage_offset(), value.shape, value.stride())

    def borrow(self, storage: Storage, memory: UntypedStorage) -> None:
        """Follow the memory of a tensor that was made from an array."""
        if not memory.resizable() and 0 < memory.nbytes() <= _MAX_BYTES:
            live = bytes_in(memory)
            self.any, self._loans[storage] = True, _Loan(live, live, is_ours=False)
            self._take(storage)

    def pull(self, state: TensorState) -> bool:
        """Take in what NumPy has written, and say whether it has."""
        loan = self._loans.get(state.storage)
        with torch_private.plain_torch():
            if loan is None or loan.live.equal(loan.known):
                return False
        self._take(state.storage)
        return True

    def push(self, state: TensorState) -> None:
        """Show NumPy what torch has written."""
        loan, content = self._loans.get(state.storage), state.storage.content
        if loan and content and (loan.is_ours or not content.depends & (WEIGHTS | MISSING)):
            whole = TensorMeta((len(loan.live),), (1,), loan.live.dtype, CPU)
            with torch_private.plain_torch():
                if not loan.is_ours:
                    self._overwritten.setdefault(loan, loan.known)
                loan.known = self._evaluator.value(content, whole)
                loan.live.copy_(loan.known)

    def give_back(self) -> None:
        """Undo what torch has written to arrays that are not ours."""
        with torch_private.plain_torch():
            for loan, before in self._overwritten.items():
                loan.live.copy_(before)
        self._overwritten.clear()

    def _take(self, storage: Storage) -> None:
        loan = self._loans[storage]
        with torch_private.plain_torch():
            loan.known = loan.live.clone()
        assert storage.content is not None
        storage.content = Content(storage.content.depends, data=loan.known.untyped_storage())
