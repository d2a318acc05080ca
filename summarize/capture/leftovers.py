"""Tensors of a pass that `forward` has left outside the copy, where a real run could find them."""

from __future__ import annotations

import functools
import gc
import operator
from contextlib import suppress
from itertools import chain
from typing import Any

from summarize.engine.lazy_values import WEIGHTS
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.shape_tensor import ShapeTensor, materialize
from summarize.engine.tensors.containers import tensors_in

Attributes = dict[str, Any]
_LRU_CACHE = type(functools.cache(len))
_MAX_BYTES_TO_MATERIALIZE = 256 << 20
_VALUES = operator.methodcaller("values")


def take_back(tables: list[tuple[Attributes, Attributes]], dispatch_mode: RecordingMode) -> bool:
    """Give each attribute of the original that now holds a tensor of ours its earlier value.

    `tables` pairs each table of attributes with what it held before, and is emptied. Any other
    change may be another thread's, and stays. Returns whether there was anything to take back.
    """
    was_found = False
    for table, before in _changed(tables):
        for name, value in list(table.items()):
            is_new = name not in before or value is not before[name]
            if is_new and any(map(dispatch_mode.has_made, tensors_in(value, 2))):
                was_found = True
                if name in before:
                    table[name] = before[name]
                else:
                    del table[name]
    tables.clear()
    return was_found


def _changed(tables: list[tuple[Attributes, Attributes]]) -> list[tuple[Attributes, Attributes]]:
    """None of the tables if all are as they were, which is usual and quick to see. Or else all."""
    now, before = [table for table, _ in tables], [table for _, table in tables]
    has_same_sizes = list(map(len, now)) == list(map(len, before))
    values = (chain.from_iterable(map(_VALUES, each)) for each in (now, before))
    return [] if has_same_sizes and all(map(operator.is_, *values)) else tables


def settle(dispatch_mode: RecordingMode, *, failed: bool) -> None:
    """Deal with the shape-only tensors that are still alive once the copy is gone.

    An `lru_cache` that holds one is cleared. Anywhere else, as in a global, the model may rely on
    finding it again, so it becomes the real tensor.
    """
    if not isinstance(dispatch_mode, ShapeMode):
        return
    if _alive(dispatch_mode, failed=failed):
        gc.collect(0)  # they may only be in reference cycles
    if alive := set(map(id, _alive(dispatch_mode, failed=failed))):
        _clear_caches_holding(alive)
    room = _MAX_BYTES_TO_MATERIALIZE
    for tensor in filter(_is_cheap, _alive(dispatch_mode, failed=failed)):
        room -= tensor.tensor_state.meta.storage_bytes()
        if room >= 0:
            with suppress(RuntimeError, TypeError):  # it then computes its values when it is used
                materialize(tensor)
    dispatch_mode.evaluator.shape_tensors.clear()


def _alive(mode: ShapeMode, *, failed: bool) -> list[ShapeTensor]:
    """After a failure the traceback holds many, for a debugger. Then only constants count."""
    tensors = (reference() for reference in mode.evaluator.shape_tensors)
    alive = [tensor for tensor in tensors if tensor is not None]
    return [t for t in alive if t.tensor_state.storage.is_constant] if failed else alive


def _is_cheap(tensor: ShapeTensor) -> bool:
    """Whether its values can be had without running the model's layers."""
    content = tensor.tensor_state.storage.content
    return content is not None and not (content.deferred and content.depends & WEIGHTS)


def _clear_caches_holding(tensor_ids: set[int]) -> None:
    # Each cache refers to its class, so the collector can list them.
    for cache in gc.get_referrers(_LRU_CACHE):
        if type(cache) is _LRU_CACHE and cache.cache_info().currsize:
            held = tensors_in(gc.get_referents(cache), 2)
            if not tensor_ids.isdisjoint(map(id, held)):
                cache.cache_clear()
