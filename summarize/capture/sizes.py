"""`input_size` and `axes` as people write them."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from summarize.records.messages import INPUT_SIZE, error_with_terms
from summarize.records.unsupported import MAX_ELEMENTS, TOO_LARGE

Size = tuple[int | str, ...]  # a string names an axis
_EXAMPLE = "such as (1, 3, 224, 224)"


def parse_sizes(size: Any) -> tuple[list[Size], dict[str, Size]]:
    if isinstance(size, Mapping) and size:
        return [], {name: _shape(shape) for name, shape in size.items()}
    if isinstance(size, (tuple, list)) and size and all(isinstance(s, (tuple, list)) for s in size):
        return [_shape(shape) for shape in size], {}
    if isinstance(size, (tuple, list, Mapping)) and not size:
        raise ValueError(f"input_size is empty; write a shape {_EXAMPLE}, or [()] for a scalar")
    return [_shape(size)], {}


def _shape(size: Any) -> Size:
    sequence = isinstance(size, (tuple, list))
    if any(getattr(item, "ndim", 0) for item in (size if sequence else [size])):
        raise TypeError("input_size takes shapes; pass tensors as input_data=...")
    if not sequence:
        example = f"(1, {size})" if isinstance(size, int) else "(1, 3, 224, 224)"
        raise TypeError(f"input_size must be a shape such as {example}, not {size!r}")
    sizes = [1 if axis == 0 and (n is None or n == -1) else n for axis, n in enumerate(size)]
    numbers = [n for n in sizes if not (isinstance(n, str) and n.isidentifier())]
    if not all(map(_is_whole, numbers)):
        raise TypeError(
            f"input_size {size!r} must hold whole numbers, {_EXAMPLE}, or names such as 'T'; "
            "only the batch may be None"
        )
    if any(n < 1 for n in numbers):
        problem = f"must hold positive sizes, {_EXAMPLE}; only the batch may be -1"
        raise error_with_terms(ValueError, INPUT_SIZE, f" {size!r} {problem}")
    if math.prod(map(operator.index, numbers)) >= MAX_ELEMENTS:
        raise error_with_terms(ValueError, INPUT_SIZE, f" {size!r} is too large: {TOO_LARGE}")
    return tuple(n if isinstance(n, str) else operator.index(n) for n in sizes)


def check_axes(sizes: Sequence[Size], axes: Any) -> dict[str, int]:
    """The example size of each named axis that was given one."""
    names = dict.fromkeys(n for size in sizes for n in size if isinstance(n, str))
    if axes is None and names:
        raise TypeError(f"input_size must hold whole numbers here, {_EXAMPLE}, and no names")
    if not isinstance(axes or {}, Mapping):
        raise TypeError("axes must be a dict of example sizes, such as {'T': 2048}")
    for name, size in (axes or {}).items():
        if name not in names:
            known = f"it has {', '.join(names)}" if names else "write one such as ('B', 'T')"
            raise error_with_terms(
                ValueError, f"axes names {name!r}, but ", INPUT_SIZE, f" has no such axis; {known}"
            )
        if not _is_whole(size) or size < 1:
            raise ValueError(f"the axis {name} needs a positive whole size, not {size!r}")
    for size in sizes:
        _shape([(axes or {}).get(n, n) for n in size])
    return {name: operator.index(size) for name, size in (axes or {}).items()}


def _is_whole(size: object) -> bool:
    return hasattr(size, "__index__") and not isinstance(size, bool)
