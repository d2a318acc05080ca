"""Runs the model at other sizes of its named axes, chosen so that few passes show much."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import islice
from math import ceil, gcd, isqrt, lcm

from torch import nn

from summarize.axes.polynomial import AxisSizes, Polynomial
from summarize.capture.forward import RunResult, run_once
from summarize.capture.inputs import Inputs
from summarize.records.failure import Failure

_MAX_COMPUTED_BYTES = 1 << 28
# A size that most strides and blocks divide, and a size that is far beyond the usual ones.
_FOR_A_SEQUENCE, _FOR_AN_IMAGE = (256, 1 << 17), (64, 1 << 12)
# Batches are primes, so that one cannot make up for another size by chance.
_FAR_BATCH, MOST_IN_A_BATCH = 13, 4096
_ALIGNED_PASSES = ((5, (2, 3, 1)), (7, (3, 1, 2)))  # a batch, and a multiple for each other axis


class ResizedPasses:
    """The forward pass at the example's sizes, and six more at other sizes to fit formulas to.

    Attributes:
        names: The names of the axes.
        batch: The index of the batch axis, if there is one beside other axes.
        sizes, runs: For each pass that succeeded, its sizes and its result. The example is first.
        failed: The sizes of the other passes. The failure is None if one only read made-up values.
    """

    def __init__(self, model: nn.Module, inputs: Inputs, example: RunResult) -> None:
        self.names = list(inputs.axes)
        self.sizes: list[AxisSizes] = [tuple(inputs.axes.values())]
        self.runs = [example]
        self.failed: dict[AxisSizes, Failure | None] = {}
        self._model, self._inputs, self._example = model, inputs, self.sizes[0]
        # These passes never compute with weights, and stop if the work grows with the size.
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
        self._is_image = any(len(others & set(spec.axes)) > 1 for spec in inputs.specs.values())
        self._largest = self._example
        self._apart: dict[AxisSizes, RunResult | None] = {}

    def run_at_aligned_sizes(self) -> None:
        """Run one very large pass, and two at sizes that most strides and blocks divide."""
        block, far = _FOR_AN_IMAGE if self._is_image else _FOR_A_SEQUENCE
        units = [lcm(size, block) for size in self._example]
        self._run_largest([unit * max(5, ceil(far / unit)) for unit in units])
        units = [
            next(unit for unit in (aligned, size, size // 4, 1) if 0 < 3 * unit <= most)
            for aligned, size, most in zip(units, self._example, self._largest)
        ]
        # A large pass that failed was one of the six. Two axes need both of these all the same.
        has_spent_one = self.failed and len(self.sizes) > 1 and not self._is_image
        for batch, multiples in _ALIGNED_PASSES[: 1 if has_spent_one else 2]:
            sizes = [unit * multiples[self._without_batch(at) % 3] for at, unit in enumerate(units)]
            self._try(self._with_batch(batch, sizes))
        if any(len(set(seen)) == 1 for seen in zip(*self.sizes)):
            self._refuse_fixed_axes()
        if self.sizes[1:2] == [self._largest]:  # the first after the example should be a usual one
            self.sizes.append(self.sizes.pop(1))
            self.runs.append(self.runs.pop(1))

    def _run_largest(self, far: Sequence[int]) -> None:
        """Run at these sizes, or else at lower ones, and note the largest that the model takes."""
        largest = self._with_batch(_FAR_BATCH, far)
        if not self._try(largest):
            largest = self._with_batch(_FAR_BATCH, self._lower_than(largest))
            if largest == self._with_batch(_FAR_BATCH, self._example) or not self._try(largest):
                largest = self._example
        self._largest = tuple(max(size, 4) for size in largest)

    def run_at_unaligned_sizes(self, tensor_sizes: Collection[Polynomial]) -> None:
        """Run at large, small and the least sizes, which are multiples of as little as possible.

        `tensor_sizes` were fitted to the earlier passes. If one is `H/16`, then 16 divides H.
        """
        large, small, least = [], [], []
        for at, seen in enumerate(zip(*self.sizes[1:])):
            of_this_axis = [size for size in tensor_sizes if size.axes - {self.batch} == {at}]
            step = gcd(lcm(*(size.denominator for size in of_this_axis)), *seen)
            position = self._without_batch(at)  # so that each axis gets another size
            large.append(step * _prime_below(self._largest[at] // step * 3 // 4, skip=position))
            least.append(self._least(at, step, of_this_axis))
            small.append(least[at] + step * (2 * position + (4 if step == 1 else 2)))
        has_tried_one = self.batch is not None and self._example[self.batch] == 1
        self._try(self._with_batch(2, large))
        self._try(self._with_batch(MOST_IN_A_BATCH, small))
        self._try(self._with_batch(3 if has_tried_one else 1, least))

    def run_apart(self, batch: int, others: Sequence[int]) -> tuple[AxisSizes, RunResult | None]:
        """One more pass, which takes no part in any fit. Its result is None if it failed."""
        sizes = self._with_batch(batch, others)
        if sizes not in self._apart:
            run = self._run(sizes)
            self._apart[sizes] = None if run.failure or run.graph.guessed else run
        return sizes, self._apart[sizes]

    def _least(self, at: int, step: int, tensor_sizes: list[Polynomial]) -> int:
        """The smallest multiple of `step` at which no tensor that grows with the axis is empty."""
        growing = [size for size in tensor_sizes if size.coefficients[-1][1] > 0]
        for candidate in range(step, self._example[at], step):
            if all(size.at((candidate,) * len(self.names)) >= 1 for size in growing):
                return candidate
        return max(step, self._example[at] // step * step)

    def _with_batch(self, batch: int, sizes: Sequence[int]) -> AxisSizes:
        return tuple(batch if at == self.batch else size for at, size in enumerate(sizes))

    def _without_batch(self, at: int) -> int:
        """The index that an axis has if the batch axis is not counted."""
        return at - 1 if self.batch is not None and self.batch < at else at

    def _try(self, sizes: AxisSizes) -> bool:
        """Run the model at these sizes, unless that was done. Returns whether it succeeded."""
        if sizes not in self.sizes and sizes not in self.failed:
            run = self._run(sizes)
            if run.failure or run.graph.guessed:
                self.failed[sizes] = run.failure
                if sum(map(_is_too_long, self.failed.values())) > 1:
                    # Its work does grow, and the longer passes would add up.
                    limit = self.runs[0].operators
                    self._run_options = self._run_options._replace(max_operators=limit)
            else:
                self.sizes.append(sizes)
                self.runs.append(run)
        return sizes in self.sizes

    def _run(self, sizes: AxisSizes) -> RunResult:
        inputs = self._inputs.resized(dict(zip(self.names, sizes)))
        return run_once(self._model, inputs, self._run_options)

    def _lower_than(self, far: AxisSizes) -> Sequence[int]:
        """The sizes to try after the model failed at the sizes `far`."""
        failure = self.failed[far]
        if _is_too_long(failure):
            return self._example
        limits = []
        if failure and not (failure.is_our_limit or self._is_image):
            # An error about a table of positions usually names its length. Some have spare rows.
            limits = [n - n % 8 if n % 8 <= 2 else n for n in numbers_in(failure)]
        return [
            max((n for n in limits if size <= n < most // 2), default=min(max(4 * size, 64), most))
            for size, most in zip(self._example, far)
        ]

    def _refuse_fixed_axes(self) -> None:
        """Raise ValueError if the model takes no other size of some axis."""
        failures = {name: self._failure_if_fixed(at) for at, name in enumerate(self.names)}
        fixed = {name: failure for name, failure in failures.items() if failure}
        if fixed:
            sizes = self._inputs.axes
            name, failure = next(iter(fixed.items()))
            listed = " and ".join(f"{axis} at {sizes[axis]}" for axis in fixed)
            first_line = str(failure.error).partition("\n")[0]
            advice = ", or give axes that must be equal one name" if len(fixed) > 1 else ""
            raise ValueError(
                f"the model fixes {listed}: with {name}={2 * sizes[name]} it fails in "
                f"`{failure.module or 'forward'}` ({first_line}). "
                f"Write the number instead of the name{advice}"
            ) from failure.error

    def _failure_if_fixed(self, at: int) -> Failure | None:
        """How the model fails at twice an axis's size, if it does not take half of it either."""
        size, first = self._example[at], None
        for other in filter(None, (2 * size, size // 2)):  # nearer ones may only be rounded away
            failure = self._run((*self._example[:at], other, *self._example[at + 1 :])).failure
            if failure is None or failure.is_our_limit:
                return None
            first = first or failure
        return first


def _is_too_long(failure: Failure | None) -> bool:
    return failure is not None and failure.kind == "too_long"


def _prime_below(most: int, *, skip: int) -> int:
    """The largest prime up to `most` after `skip` others, or else 1. No block divides a prime."""
    primes = (n for n in range(most, 1, -1) if all(n % d for d in range(2, isqrt(n) + 1)))
    return next(islice(primes, skip, None), 1)


def numbers_in(failure: Failure) -> list[int]:
    """The integers in the error that the model raised. One may be a size that it takes."""
    return [int(number) for number in re.findall(r"\d+", str(failure.error))]
