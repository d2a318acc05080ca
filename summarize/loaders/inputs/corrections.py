"""Other shapes for an input, from what the error that it caused asks for."""

from __future__ import annotations

from collections.abc import Iterator
from math import isqrt, prod

from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.interface import Declared, medium_of
from summarize.loaders.inputs.shapes import patch_size
from summarize.records.failure import Failure
from summarize.records.symptoms import sizes_instead_of

_MOST_ELEMENTS = 2**25  # in one example; a larger number in an error is a product of sizes


def mended(name: str, shape: Shape, failure: Failure, declared: Declared) -> list[Shape]:
    """Likeliest first. Only the numbers nearest to the one at fault are tried."""
    medium = medium_of(name)
    weights = [operand.shape for operand in failure.operands() if operand.is_weight]
    if failure.function == "linear" and weights:
        shapes = _to_width(shape, failure.operands()[0].shape[-1], weights[0][-1])
        return list(shapes) if medium != "text" else []
    if medium == "text":
        # Its length has to follow another input only where the two are added up.
        return list(_as_named(shape, failure)) if failure.function.startswith("add") else []
    shapes = _as_named(shape, failure)
    if medium == "image" and len(shape) > 3:
        sides = _other_sides(shape[-2:], patch_size(declared), failure)
        return [*shapes, *((*shape[:-2], *pair) for pair in sides)]
    if medium is None and len(shape) == 3:  # it may be one vector, and no sequence
        return [*shapes, (shape[0], shape[-1])]
    return list(shapes)


def _to_width(shape: Shape, given: int, wanted: int) -> Iterator[Shape]:
    if len(shape) > 3:  # a picture's sides are no layer's width
        return
    for axis in reversed(range(1, len(shape))):
        if shape[axis] == given:
            yield *shape[:axis], wanted, *shape[axis + 1 :]


def _as_named(shape: Shape, failure: Failure) -> Iterator[Shape]:
    """With a size that the error asks for, in place of the one that it complains of."""
    for size in dict.fromkeys(reversed(shape[1:])):
        for wanted in sizes_instead_of(size, failure.error)[:3]:
            other = shape[0], *(wanted if old == size else old for old in shape[1:])
            if wanted not in shape and prod(other[1:]) <= _MOST_ELEMENTS:
                yield other


def _other_sides(sides: Shape, patch: int, failure: Failure) -> Iterator[Shape]:
    """For an error that counts patches, or the rows of two pictures on top of each other."""
    height, width = sides
    for count in sizes_instead_of((height // patch) * (width // patch), failure.error)[:2]:
        if isqrt(count) ** 2 == count and count * patch**2 <= _MOST_ELEMENTS:
            yield (isqrt(count) * patch,) * 2
    if height in sizes_instead_of(2 * height, failure.error):
        yield height // 2, width
