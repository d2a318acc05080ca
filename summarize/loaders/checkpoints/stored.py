"""A tensor as a file holds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from math import prod


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """The place, shape and size of one tensor in a checkpoint. Its values are read on demand."""

    # The path to it through dicts and lists. The last key is its name in a state dict.
    keys: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    read: Callable[[], bytes] = bytes  # only for the few small tensors that describe others
    storage_id: Hashable = field(default_factory=object)  # equal for tied tensors
    is_parameter: bool | None = None  # None if the file does not tell
    is_in_optimizer: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.keys)

    @property
    def numel(self) -> int:
        return prod(self.shape)
