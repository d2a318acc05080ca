"""What we remember of each live tensor: its memory, and the steps that made and changed it."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from summarize.engine.tensors.meta import TensorMeta, covers, may_overlap
from summarize.records.graph import Kind, TensorInfo
from summarize.records.source_line import SourceLine

if TYPE_CHECKING:
    from torch import Tensor, fx

    from summarize.engine.lazy_values import LazyData

T = TypeVar("T")
# A tensor among a call's arguments: a step's result, one of its results, a weight, or another one.
Operand: TypeAlias = "Step | tuple[Step, int] | WeightUse | weakref.ref[Tensor]"


class MemoryTracker:
    """Counts the bytes of tensor storage that are alive. Its clock ticks once for each operator."""

    __slots__ = ("_freed", "_live", "_numbers", "_sizes", "clock", "history", "on_free", "peak")

    def __init__(self) -> None:
        self.clock = self.peak = self._live = 0
        self._sizes: dict[weakref.ref[Storage], int] = {}
        self._freed: list[weakref.ref[Storage]] = []
        self.on_free = self._freed.append  # a finalizer in Python could swallow a Ctrl-C
        # Each change of a storage: a number that grows with its time of birth, and its new size.
        self.history: list[tuple[int, int]] | None = None
        self._numbers: dict[weakref.ref[Storage], int] = {}

    @property
    def live(self) -> int:
        self._drop_freed()
        return self._live

    def _drop_freed(self) -> None:
        while self._freed:
            entry = self._freed.pop()
            self._live -= self._sizes.pop(entry)
            if self.history is not None:
                self.history.append((self._numbers.pop(entry), 0))

    def keep_history(self) -> None:
        """Start `history`, with the storages that are alive now."""
        self._drop_freed()
        self._numbers = {entry: number for number, entry in enumerate(self._sizes)}
        self.history = list(enumerate(self._sizes.values()))

    def number_of(self, storage: Storage) -> int | None:
        """The storage's number in `history`."""
        return self._numbers.get(storage._entry)

    def charge(self, entry: weakref.ref[Storage], nbytes: int) -> None:
        """Add to the size of a storage, which may be new."""
        self._sizes[entry] = self._sizes.get(entry, 0) + nbytes
        if self._freed:
            self._drop_freed()
        self._live = live = self._live + nbytes
        if live > self.peak:
            self.peak = live
        if self.history is not None:
            number = self._numbers.setdefault(entry, len(self.history))
            self.history.append((number, self._sizes[entry]))


class Storage:
    """One block of memory. The memory tracker counts it for as long as a tensor refers to it."""

    __slots__ = (
        *("__weakref__", "_entry", "born", "content", "nbytes", "tracker", "writes"),
        *("is_borrowed", "is_constant", "is_own"),
    )

    def __init__(
        self, tracker: MemoryTracker, nbytes: int, content: LazyData | None = None
    ) -> None:
        self.tracker = tracker
        self.nbytes = nbytes
        self.content = content
        self.born = tracker.clock
        # In a real run: whether it is a weight of the user's, and whether the pass has made it.
        self.is_borrowed = self.is_own = False
        self.is_constant = False  # made in this pass, from no input, weight, buffer or chance
        self.writes: list[tuple[int, TensorMeta, Step]] | None = None
        self._entry = weakref.ref(self, tracker.on_free)
        tracker.charge(self._entry, nbytes)

    def grow(self, nbytes: int) -> None:
        self.nbytes += nbytes
        self.tracker.charge(self._entry, nbytes)


class TensorState:
    """What we know of a tensor: a view of `storage`, as `producer` left it at time `stamp`."""

    __slots__ = ("meta", "node", "producer", "stamp", "storage", "weight")

    def __init__(self, meta: TensorMeta, storage: Storage, producer: Step | None = None) -> None:
        self.meta = meta
        self.storage = storage
        self.producer = producer
        self.stamp = storage.tracker.clock
        self.weight: WeightUse | None = None
        self.node: fx.Node | None = None  # what stands for it in a torch.fx graph

    def claim(self, step: Step) -> None:
        """Make the step the tensor's producer."""
        self.producer, self.stamp = step, self.storage.tracker.clock

    def as_operand(self) -> Operand | None:
        """What stands for the tensor's present value, and keeps no memory alive."""
        step = self.producer
        if step is None:
            return self.weight
        return (step, step.parts.get(id(self), 0)) if step.parts else step

    def assign(self, other: TensorState) -> None:
        """Follow `tensor.data = other`, after which the tensor is a view of other's storage."""
        self.meta, self.storage = other.meta, other.storage
        self.producer, self.stamp = other.producer, other.stamp
        if self.weight is not None:
            self.weight.assigned_by = other.producer
        if other.weight is not None:
            other.weight.used = True

    def record_write(self, step: Step) -> None:
        """Note that the step has changed the tensor in place."""
        self.claim(step)
        storage = self.storage
        if storage.writes is None or self.meta.element_bytes() == storage.nbytes:
            storage.writes = []
        storage.writes.append((self.stamp, self.meta, step))

    def origins(self) -> list[Step]:
        """The steps whose results the tensor holds now, writes through other views included."""
        found = []
        for time, region, step in reversed(self.storage.writes or ()):
            if time <= self.stamp:
                break
            if may_overlap(region, self.meta):
                found.append(step)
                if covers(region, self.meta):
                    return found[::-1]
        if self.producer is not None:
            found.append(self.producer)
        return found[::-1]


class WeightUse:
    """Stands for a parameter in the steps that read it, without keeping its memory alive."""

    __slots__ = ("assigned_by", "meta", "used")

    def __init__(self, meta: TensorMeta) -> None:
        self.meta = meta  # as it was before the pass
        self.used = False
        self.assigned_by: Step | None = None  # the step whose result is now its `.data`


class Step:
    """An input, a layer, an op or an output while it is being recorded. It becomes a `Node`.

    The attributes have defaults in the class, because most steps never set most of them.
    """

    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    macs = activation_bytes = 0
    uncounted: tuple[str, ...] = ()
    computes = random = landmark = returns_input = False
    name = settings = remark = ""
    arguments: tuple[str, ...] = ()
    given: Sequence[Operand] = ()  # the tensors among the arguments
    parts: dict[int, int] | None = None  # of several results: each one's place, by its state's id
    ops: Sequence[Step] = ()  # for a layer: the ops that were merged into it
    same_as: Step | None = None  # for an input: the earlier one that is the same tensor
    merged_into: Step | None = None

    def __init__(
        self, kind: Kind, type: str, call: int, started: int, line: SourceLine | None = None
    ) -> None:
        self.kind = kind
        self.type = type
        self.call = call
        self.started = started  # on the memory tracker's clock
        self.line = line
        self.sources: dict[Step, None] = {}
        self.operands: list[TensorMeta] = []
        self.weights: list[WeightUse] = []

    def leave_uncounted(self, *names: str) -> None:
        """Note work whose MACs are not known."""
        self.uncounted = tuple(dict.fromkeys((*self.uncounted, *names)))

    def read(self, states: Iterable[TensorState]) -> None:
        """Note that the step reads these tensors, and so depends on the steps that made them."""
        for state in states:
            if state.weight is not None:
                state.weight.used = True
                self.weights.append(state.weight)
                if (source := state.weight.assigned_by) and source is not self:
                    self.sources[source] = None
                continue
            producer, is_changed = state.producer, state.storage.writes is not None
            if producer is not None and producer is not self:
                self.operands.append(state.meta)
                if not is_changed:
                    self.sources[producer] = None
            if is_changed:
                self._read_changed(state)

    def _read_changed(self, state: TensorState) -> None:
        # A batch norm's count of batches does not make one of its calls feed the next.
        if self.kind != "layer" or state.meta.shape or state.meta.dtype.is_floating_point:
            for origin in state.origins():
                if origin is not self:
                    self.sources[origin] = None


class WeakRegistry(Generic[T]):
    """A value for each of some objects, by identity, dropped when the object dies."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[T, weakref.ref[Any]]] = {}

    def get(self, owner: object) -> T | None:
        entry = self._entries.get(id(owner))
        return entry[0] if entry else None

    def put(self, owner: object, value: T) -> T:
        key, entries = id(owner), self._entries
        entries[key] = value, weakref.ref(owner, lambda _: entries.pop(key, None))
        return value

    def owners(self) -> list[Any]:
        owners = [reference() for _, reference in list(self._entries.values())]
        return [owner for owner in owners if owner is not None]

    def clear(self) -> None:
        self._entries.clear()
