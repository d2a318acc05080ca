"""Simulates torch's CUDA caching allocator with its default settings (AllocatorConfig.h)."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

MIB = 1 << 20
# A storage's number, in order of creation, and the bytes that it has from now on. 0 frees it.
Event = tuple[int, int]
_Pool = list[tuple[int, int, "_Block"]]  # the free blocks, by size and address
_MOST_REPEATS = 4


@dataclass(eq=False, slots=True)
class _Block:
    address: int
    size: int
    pool: _Pool
    is_free: bool = False
    before: _Block | None = None  # in the same segment
    after: _Block | None = None

    @property
    def is_split(self) -> bool:
        return bool(self.before or self.after)


class Allocator:
    """Replays allocations, and counts the bytes that torch would allocate and reserve for them.

    Freed blocks are cached. At `limit`, the segments that are entirely free are released. Where
    the real allocator would then run out of memory, this one goes on, to show by how much.
    """

    def __init__(self, limit: float = math.inf, streams: Mapping[int, str] | None = None) -> None:
        """`streams` names the stream of each storage that is not made on the default one."""
        self.allocated = self.reserved = self.most_allocated = self.most_reserved = 0
        self._limit, self._next_address = limit, 0
        self._held: dict[int, _Block] = {}
        self._streams = streams or {}
        self._pools: dict[tuple[str | None, bool], _Pool] = defaultdict(list)

    def replay(self, events: Iterable[Event]) -> None:
        for storage, nbytes in events:
            if block := self._held.pop(storage, None):
                self._free(block)
            if nbytes:
                size = _round_up(nbytes, 512)
                self._held[storage] = self._allocate(size, self._streams.get(storage))

    def repeat(self, events: Sequence[Event]) -> None:
        """Replay the last iteration's events again and again, until that reserves nothing new."""
        created = {storage for storage, nbytes in events if nbytes}
        # An iteration frees storages that the one before it left, and leaves others in their place.
        inherited = sorted(storage for storage, _ in events if storage not in created)
        left = sorted(storage for storage in self._held if storage in created)
        if len(left) != len(inherited):
            return
        for _ in range(_MOST_REPEATS):
            before = self.most_reserved
            for old, new in zip(inherited, left):
                self._held[old] = self._held.pop(new)
            self.replay(events)
            if self.most_reserved == before:
                break

    def _allocate(self, size: int, stream: str | None) -> _Block:
        is_small = size <= MIB
        pool = self._pools[stream, is_small]
        at = bisect_left(pool, (size,))
        block = pool.pop(at)[2] if at < len(pool) else self._new_segment(size, pool)
        if block.size - size >= (512 if is_small else MIB + 1):
            rest = _Block(block.address + size, block.size - size, pool, True, block, block.after)
            if block.after:
                block.after.before = rest
            block.size, block.after = size, rest
            insort(pool, (rest.size, rest.address, rest))
        block.is_free = False
        self.allocated += block.size
        self.most_allocated = max(self.most_allocated, self.allocated)
        return block

    def _new_segment(self, size: int, home: _Pool) -> _Block:
        if size <= MIB:
            size = 2 * MIB
        elif size < 10 * MIB:
            size = 20 * MIB
        else:
            size = _round_up(size, 2 * MIB)
        if self.reserved + size > self._limit:
            for pool in self._pools.values():
                self.reserved -= sum(block.size for *_, block in pool if not block.is_split)
                pool[:] = [entry for entry in pool if entry[2].is_split]
        self.reserved += size
        self.most_reserved = max(self.most_reserved, self.reserved)
        self._next_address -= size  # the driver hands addresses out downwards
        return _Block(self._next_address, size, home)

    def _free(self, block: _Block) -> None:
        pool = block.pool
        self.allocated -= block.size
        for other in (block.before, block.after):
            if other and other.is_free:
                del pool[bisect_left(pool, (other.size, other.address))]
                if other is block.before:
                    block.address, block.before = other.address, other.before
                else:
                    block.after = other.after
                block.size += other.size
        if block.before:
            block.before.after = block
        if block.after:
            block.after.before = block
        block.is_free = True
        insort(pool, (block.size, block.address, block))


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
