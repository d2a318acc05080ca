"""Tensors of a pass that `forward` has left outside the copy, where a real run could find them."""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from summarize.capture.references import LRU_CACHE
from summarize.engine.lazy_values import MISSING, WEIGHTS
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_tensor import LeftoverTensor, ShapeTensor, materialize
from summarize.engine.tensors.containers import tensors_in

Attributes = dict[str, Any]
_MAX_BYTES_TO_MATERIALIZE = 256 << 20
_AUTOCAST_DTYPES = (torch.float16, torch.bfloat16)
_WITHOUT_TENSORS = ("summarize.", "sympy.", "typing")  # their caches are large


def take_off_the_original(
    tables: list[tuple[Attributes, Attributes]], is_ours: Callable[[object], bool]
) -> bool:
    """Give each attribute of the original that now holds a tensor of ours its earlier value.

    `tables` pairs each table of attributes with what it held before, and is emptied. Any other
    change may be another thread's, and stays. Returns whether there was anything to take off.
    """
    was_found = False
    if not _are_unchanged(tables):
        for table, before in tables:
            for name, value in list(table.items()):
                if (name not in before or value is not before[name]) and is_ours(value):
                    was_found = True
                    if name in before:
                        table[name] = before[name]
                    else:
                        del table[name]
    tables.clear()
    return was_found


def _are_unchanged(tables: list[tuple[Attributes, Attributes]]) -> bool:
    """Whether all tables hold what they did. A model has thousands, so no loop here is Python's."""
    now, before = [table for table, _ in tables], [table for _, table in tables]
    values = (chain.from_iterable(map(dict.values, each)) for each in (now, before))
    return list(map(len, now)) == list(map(len, before)) and all(map(operator.is_, *values))


def clear_caches(dispatch_mode: RecordingMode, *, failed: bool) -> None:
    """Clear each `lru_cache` that holds a tensor of the pass. The copy must be gone by now."""
    if _alive(dispatch_mode, failed=failed):
        gc.collect(0)  # they may only be in reference cycles
    alive = _alive(dispatch_mode, failed=failed)
    # The search takes long, and a traceback nearly always holds some constant. Unless autocast has
    # made it, it is what any call would have left, and can stay.
    if not alive or (failed and not any(tensor.dtype in _AUTOCAST_DTYPES for tensor in alive)):
        return
    ours = set(map(id, alive))
    for cache in gc.get_referrers(LRU_CACHE):  # each cache refers to its class
        if type(cache) is LRU_CACHE and not str(cache.__module__).startswith(_WITHOUT_TENSORS):
            held = tensors_in(gc.get_referents(cache), 2)
            if not ours.isdisjoint(map(id, held)):
                cache.cache_clear()


def make_real(dispatch_mode: RecordingMode, *, failed: bool) -> None:
    """Give the shape-only tensors that are still alive their values, now or when they are used."""
    room = _MAX_BYTES_TO_MATERIALIZE
    for tensor in _alive(dispatch_mode, failed=failed):
        if isinstance(tensor, ShapeTensor):
            nbytes = tensor.tensor_state.meta.storage_bytes()
            if nbytes <= room and _is_cheap(tensor):
                room -= nbytes
                with suppress(RuntimeError, TypeError):
                    materialize(tensor)
            if type(tensor) is ShapeTensor:
                tensor.__class__ = LeftoverTensor


def _alive(dispatch_mode: RecordingMode, *, failed: bool) -> list[Tensor]:
    """After a failure the traceback holds many, for a debugger. Then only constants count."""
    alive = dispatch_mode.tensors_made()
    return [t for t in alive if dispatch_mode.state_of(t).storage.is_constant] if failed else alive


def _is_cheap(tensor: ShapeTensor) -> bool:
    """Whether it can be made real without running the model's layers."""
    content = tensor.tensor_state.storage.content
    assert content is not None
    return bool(content.depends & MISSING) or not (content.deferred and content.depends & WEIGHTS)
