"""A tensor as a file holds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from math import prod


@dataclass(frozen=True, eq=False)
class Stored:
    """`keys` lead to it through dicts and lists. The last is its name in a state dict."""

    keys: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    read: Callable[[], bytes] = bytes  # for the few small ones that describe others
    memory: Hashable = field(default_factory=object)  # equal for tied tensors
    is_parameter: bool | None = None  # if the file tells
    is_in_optimizer: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.keys)

    @property
    def count(self) -> int:
        return prod(self.shape)
