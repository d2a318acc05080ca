"""Correct a guessed input shape, from the sizes that the model's error asks for."""

from __future__ import annotations

from collections.abc import Iterator
from math import isqrt, prod

from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.interface import ModelInterface, modality_of
from summarize.loaders.inputs.shapes import patch_size
from summarize.records.failure import Failure
from summarize.records.symptoms import sizes_instead_of

_MAX_ELEMENTS = 2**25  # in one example; a larger number in an error is a product of sizes


def corrected_shapes(
    name: str, shape: Shape, failure: Failure, interface: ModelInterface
) -> Iterator[Shape]:
    """Yield shapes to try for the input `name` after `shape` failed, the likeliest first."""
    modality = modality_of(name)
    weights = [operand.shape for operand in failure.operands() if operand.is_weight]
    if modality == "text":
        # The length of a text has to follow another input only where the two are added up.
        if failure.function.startswith("add"):
            yield from _with_size_from_error(shape, failure)
    elif failure.function == "linear" and weights:
        yield from _with_width(shape, failure.operands()[0].shape[-1], weights[0][-1])
    else:
        yield from _with_size_from_error(shape, failure)
        if modality == "image" and len(shape) > 3:
            for sides in _other_image_sides(shape[-2:], patch_size(interface), failure):
                yield *shape[:-2], *sides
        if modality is None and len(shape) == 3:
            yield shape[0], shape[-1]  # it may be one vector, and no sequence


def _with_width(shape: Shape, refused: int, in_features: int) -> Iterator[Shape]:
    """Yield the shape with a linear layer's `in_features` in place of the width that it refused."""
    if len(shape) > 3:  # an image's sides are no layer's width
        return
    for axis in reversed(range(1, len(shape))):
        if shape[axis] == refused:
            yield *shape[:axis], in_features, *shape[axis + 1 :]


def _with_size_from_error(shape: Shape, failure: Failure) -> Iterator[Shape]:
    """For each size that the error names, yield the shape with a number near it in the text."""
    for size in dict.fromkeys(reversed(shape[1:])):
        for wanted in sizes_instead_of(size, failure.error)[:3]:
            example = [wanted if old == size else old for old in shape[1:]]
            if wanted not in shape and prod(example) <= _MAX_ELEMENTS:
                yield shape[0], *example


def _other_image_sides(sides: Shape, patch: int, failure: Failure) -> Iterator[Shape]:
    """Yield heights and widths, if the error counts patches or the rows of two stacked images."""
    height, width = sides
    for count in sizes_instead_of((height // patch) * (width // patch), failure.error)[:2]:
        if isqrt(count) ** 2 == count and count * patch**2 <= _MAX_ELEMENTS:
            side = isqrt(count) * patch
            yield side, side
    if height in sizes_instead_of(2 * height, failure.error):
        yield height // 2, width
