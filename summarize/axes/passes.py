"""The passes at other sizes: which to make, so that few of them say much."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice
from math import ceil, gcd, isqrt, lcm

from torch import nn

from summarize.axes.polynomial import Point, Polynomial
from summarize.capture.forward import RunResult, run_once
from summarize.capture.inputs import Inputs
from summarize.records.failure import Failure

_MAX_COMPUTED_BYTES = 1 << 28
# For an axis that is alone, and for one of several in an input: a round size and a far one.
_ALONE, _ONE_OF_SEVERAL = (256, 1 << 17), (64, 1 << 12)
# Batches are primes, so that one cannot make up for another size by chance.
_FAR_BATCH, _MOST_IN_A_BATCH = 13, 4096
_ROUNDS = ((5, (2, 3, 1)), (7, (3, 1, 2)))  # a batch, and each other axis in its round units


class Probes:
    """The example's pass and at most six more. Those that failed are kept apart."""

    def __init__(self, model: nn.Module, inputs: Inputs, example: RunResult) -> None:
        self.names = list(inputs.axes)
        self.points: list[Point] = [tuple(inputs.axes.values())]
        self.runs = [example]
        self.failed: dict[Point, Failure | None] = {}
        self._model, self._inputs, self._example = model, inputs, self.points[0]
        # Probes never compute with weights, and stop if the work grows with the size.
        self._run_options = example.options._replace(
            tracer="hooks",
            real=False,
            values=False,
            may_execute=False,
            max_operators=3 * example.operators // 2 + 100,
            max_computed_bytes=_MAX_COMPUTED_BYTES,
        )
        has_batch = len(self.names) > 1 and inputs.batch_axis
        self.batch = self.names.index(str(inputs.batch_axis)) if has_batch else None
        others = set(self.names) - {inputs.batch_axis}
        self._is_image = any(len(others & set(b.axes)) > 1 for b in inputs.specs.values())
        self._ceiling = self._example

    def make_round_ones(self) -> None:
        """A pass far away, and two at sizes that most strides and blocks divide."""
        block, far = _ONE_OF_SEVERAL if self._is_image else _ALONE
        units = [lcm(size, block) for size in self._example]
        self._reach([unit * max(5, ceil(far / unit)) for unit in units])
        units = [
            next(unit for unit in (round_size, size, size // 4, 1) if 0 < 3 * unit <= most)
            for round_size, size, most in zip(units, self._example, self._ceiling)
        ]
        # A far pass that failed was one of the six. Two axes need both of these all the same.
        has_spent_one = self.failed and len(self.points) > 1 and not self._is_image
        for batch, times in _ROUNDS[: 1 if has_spent_one else 2]:
            sizes = [unit * times[self._turn(at) % 3] for at, unit in enumerate(units)]
            self._try(self._point(batch, sizes))
        if any(len(set(sizes)) == 1 for sizes in zip(*self.points)):
            self._refuse_fixed_axes()
        if self.points[1:2] == [self._ceiling]:  # the first after the example should be a usual one
            self.points.append(self.points.pop(1))
            self.runs.append(self.runs.pop(1))

    def _reach(self, far: Sequence[int]) -> None:
        """Set the ceiling to these sizes, or to lower ones that the model takes."""
        ceiling = self._point(_FAR_BATCH, far)
        if not self._try(ceiling):
            ceiling = self._point(_FAR_BATCH, self._lower_than(ceiling))
            if ceiling == self._point(_FAR_BATCH, self._example) or not self._try(ceiling):
                ceiling = self._example
        self._ceiling = tuple(max(size, 4) for size in ceiling)

    def make_odd_ones(self, sizes: Sequence[Polynomial]) -> None:
        """Passes at large, small and the least sizes, no rounder than the tensors' sizes demand."""
        large, small, least = [], [], []
        for at, seen in enumerate(zip(*self.points[1:])):
            alone = [size for size in sizes if size.axes - {self.batch} == {at}]
            step = gcd(lcm(*(size.denominator for size in alone)), *seen)
            turn = self._turn(at)
            large.append(step * _prime_below(self._ceiling[at] // step * 3 // 4, skip=turn))
            least.append(self._least(at, step, alone))
            small.append(least[at] + step * (2 * turn + (4 if step == 1 else 2)))
        has_one = self.batch is not None and self._example[self.batch] == 1
        for batch, odd in ((2, large), (_MOST_IN_A_BATCH, small), (3 if has_one else 1, least)):
            self._try(self._point(batch, odd))

    def _least(self, at: int, step: int, sizes: list[Polynomial]) -> int:
        """The smallest multiple at which no size that grows with the axis is empty."""
        growing = [size for size in sizes if size.coefficients[-1][1] > 0]
        candidates = range(step, self._example[at], step)
        whole = (n for n in candidates if all(s.at((n,) * len(self.names)) >= 1 for s in growing))
        return next(whole, max(step, self._example[at] // step * step))

    def _point(self, batch: int, sizes: Sequence[int]) -> Point:
        return tuple(batch if at == self.batch else size for at, size in enumerate(sizes))

    def _turn(self, at: int) -> int:
        """The number of an axis among those beside the batch."""
        return at - (self.batch is not None and self.batch < at)

    def _try(self, point: Point) -> bool:
        if point not in self.points and point not in self.failed:
            run = self._run(point)
            if run.failure or run.graph.guessed:
                self.failed[point] = run.failure
                if sum(bool(f and f.kind == "too_long") for f in self.failed.values()) > 1:
                    # Its work does grow, and the longer passes would add up.
                    self._run_options = self._run_options._replace(
                        max_operators=self.runs[0].operators
                    )
            else:
                self.points.append(point)
                self.runs.append(run)
        return point in self.points

    def _run(self, point: Point) -> RunResult:
        return run_once(
            self._model, self._inputs.resized(dict(zip(self.names, point))), self._run_options
        )

    def _lower_than(self, far: Point) -> Sequence[int]:
        """The next sizes to try. An error about a table of positions usually names its length."""
        failure = self.failed[far]
        if failure and failure.kind == "too_long":
            return self._example
        named = (
            numbers_in(failure) if failure and not (failure.is_our_limit or self._is_image) else []
        )
        limits = [n - n % 8 if n % 8 <= 2 else n for n in named]  # some tables have spare rows
        return [
            max((n for n in limits if size <= n < most // 2), default=min(max(4 * size, 64), most))
            for size, most in zip(self._example, far)
        ]

    def _refuse_fixed_axes(self) -> None:
        """Raise if the model takes no other size of some axis."""
        failures = {name: self._refusal(at) for at, name in enumerate(self.names)}
        fixed = {name: failure for name, failure in failures.items() if failure}
        if fixed:
            sizes = self._inputs.axes
            name, failure = next(iter(fixed.items()))
            listed = " and ".join(f"{axis} at {sizes[axis]}" for axis in fixed)
            advice = ", or give axes that must be equal one name" if len(fixed) > 1 else ""
            raise ValueError(
                f"the model fixes {listed}: with {name}={2 * sizes[name]} it fails in "
                f"`{failure.module or 'forward'}` ({str(failure.error).partition(chr(10))[0]}). "
                f"Write the number instead of the name{advice}"
            ) from failure.error

    def _refusal(self, at: int) -> Failure | None:
        """How the model fails at twice an axis's size, if it does not take half of it either."""
        size, first = self._example[at], None
        for other in filter(None, (2 * size, size // 2)):  # nearer ones may only be rounded away
            failure = self._run((*self._example[:at], other, *self._example[at + 1 :])).failure
            if failure is None or failure.is_our_limit:
                return None
            first = first or failure
        return first


def _prime_below(most: int, *, skip: int) -> int:
    """No block or window divides a prime. It is 1 if there are too few."""
    primes = (n for n in range(most, 1, -1) if all(n % d for d in range(2, isqrt(n) + 1)))
    return next(islice(primes, skip, None), 1)


def numbers_in(failure: Failure) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(failure.error))]
