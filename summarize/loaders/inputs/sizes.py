"""The size that a user gives for one input."""

from __future__ import annotations

from typing import NamedTuple

# A string is a named axis, and None is a batch axis of any size.
GivenShape = tuple[int | str | None, ...]


class InputSize(NamedTuple):
    """An input's shape, with its dtype and the name of its argument in `forward` if given."""

    name: str | None
    shape: GivenShape
    dtype: str | None
