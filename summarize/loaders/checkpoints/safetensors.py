"""Safetensors files, which start with a JSON table of their tensors. That is all we need."""

from __future__ import annotations

import json
import re
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from summarize.loaders.checkpoints.stored import Stored

_LONGEST_TABLE = 100_000_000  # the format's own limit
_FAMILIES = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


def tensors_of(path: Path) -> list[Stored]:
    size = path.stat().st_size
    try:
        length = int.from_bytes(_read(path, 0, 8), "little")
        table = json.loads(_read(path, 8, length) if length < min(size, _LONGEST_TABLE) else b"")
        table.pop("__metadata__", None)
        entries = sorted(_entry(name, **entry) for name, entry in table.items())
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{path} is cut off, or not a safetensors file") from None
    tensors, end = [], 0
    for start, stop, name, shape, dtype, bits in entries:
        if start != end:
            raise ValueError(f"{path} is damaged: the data of {name!r} is out of place")
        if 8 * (stop - start) != bits * prod(shape):
            raise ValueError(
                f"{path} is damaged: {name!r} has {prod(shape):,} values of {dtype} "
                f"in {stop - start:,} bytes"
            )
        read = partial(_read, path, 8 + length + start, stop - start)
        tensors.append(Stored((name,), shape, dtype, stop - start, read))
        end = stop
    if (whole := 8 + length + end) != size:
        fault = "cut off" if size < whole else "damaged"
        raise ValueError(f"{path} is {fault}: it has {size:,} bytes, and its table says {whole:,}")
    return tensors


def _entry(
    name: str, /, dtype: str, shape: list[int], data_offsets: list[int], **_: Any
) -> tuple[int, int, str, tuple[int, ...], str, int]:
    if not all(type(number) is int and number >= 0 for number in (*shape, *data_offsets)):
        raise ValueError(name)
    start, stop = data_offsets
    if dtype == "BOOL":
        return start, stop, name, tuple(shape), "bool", 8
    family, bits, rest = re.split(r"(\d+)", dtype, maxsplit=1)
    in_torch = f"{_FAMILIES.get(family, family)}{bits}{rest}".lower()
    return start, stop, name, tuple(shape), in_torch, int(bits)


def _read(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)
