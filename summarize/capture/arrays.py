"""Copies of the arrays and the random generators that a model holds."""

from __future__ import annotations

import array
import copy
import mmap
import pickle
import random
import sys
from typing import Any

import torch

# A larger array takes too long to copy for a shape-only pass, and is nearly always only read.
_MAX_BYTES_TO_COPY = 64 << 20


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")  # if it is not loaded, nobody has one of its arrays
    return isinstance(value, (bytearray, array.array, numpy.ndarray if numpy else ()))


def copy_of_array(original: Any, *, even_if_large: bool) -> Any:
    """An array with the same values, through which nothing can write to the original.

    For a large one that is a read-only view, unless it is to be copied `even_if_large`.
    """
    if isinstance(original, (bytearray, array.array)):
        return copy.copy(original)
    if not original.flags.writeable:
        return original
    if original.nbytes <= _MAX_BYTES_TO_COPY:
        return original.copy(order="K")
    numpy = sys.modules["numpy"]
    is_whole_file = isinstance(original, numpy.memmap) and isinstance(original.base, mmap.mmap)
    if is_whole_file and original.filename and original.mode != "c":
        order = "C" if original.flags.c_contiguous else "F"
        where = original.offset, original.shape, order
        return numpy.memmap(original.filename, original.dtype, "c", *where)  # copy on write
    if even_if_large:
        return original.copy(order="K")
    view = original.view()
    view.flags.writeable = False
    return view


def is_generator(value: object) -> bool:
    """Whether it is a random generator of torch, Python or NumPy that has a state to copy."""
    if isinstance(value, random.SystemRandom) or value is torch.default_generator:
        return False
    numpy_random = sys.modules.get("numpy.random")
    numpys = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    return isinstance(value, (torch.Generator, random.Random, numpys))


class CopiedGenerator:
    """The copy of a random generator, and the state in which it was made."""

    def __init__(self, original: Any) -> None:
        if isinstance(original, torch.Generator):
            self.generator = torch.Generator(original.device).set_state(original.get_state())
            self._state = None  # its draws are operators, which a tracer sees
        else:
            self.generator = copy.deepcopy(original)
            self._state = pickle.dumps(self.generator)

    def drew_unseen_numbers(self) -> bool:
        """Whether it is a generator of Python or NumPy, and has been used."""
        return self._state is not None and pickle.dumps(self.generator) != self._state
