"""The largest size of an axis at which a step fits."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

# The bytes that a step needs at a size, or None if the model does not take that size.
Need = Callable[[int], int | None]
_LONGEST = 1 << 24


def largest_batch(need: Need, limit: int, size: int, needed: int | None) -> int:
    """The largest size that needs at most `limit` bytes, or 0. `size` needs `needed` bytes.

    Needs are nearly linear, so the secant method is quick. Bisection is the fallback.
    """
    fits, too_big = 0, None
    last_size, last_needed = 0, None
    for tries in count():
        if needed is not None and needed <= limit:
            fits = size
        else:
            too_big = size
        if too_big == fits + 1:
            break
        guess = 2 * size if too_big is None else (fits + too_big) // 2
        if needed and last_needed and (tries < 8 or tries % 2):
            rise, run = needed - last_needed, size - last_size
            if rise * run > 0:
                guess = size + (limit - needed) * run // rise
        if too_big is not None:
            guess = min(guess, too_big - 1)
        last_size, last_needed = size, needed
        size = max(guess, fits + 1)
        needed = need(size)
    return fits


def longest(need: Need, limit: int, size: int, needed: int) -> int:
    """The largest size of another axis than the batch that needs at most `limit` bytes, or 0.

    `size` needs `needed` bytes. The model may take only multiples of some unit, or a limited range.
    """
    divisors = (d for d in range(1, size) if size % d == 0)
    unit = next((d for d in divisors if need(size - d) or need(size + d)), size)
    too_short = set()

    def need_of(units: int) -> int | None:
        length = min(units * unit, _LONGEST // unit * unit + unit)
        found = need(length)
        if found is None and length < size:
            too_short.add(units)
            return 0
        if length > _LONGEST and found is not None and found <= limit:
            raise ValueError(f"memory sets no limit to this axis: even {length:,} fits")
        return found if length == units * unit else None

    units = largest_batch(need_of, limit, size // unit, needed)
    return 0 if units in too_short else units * unit
