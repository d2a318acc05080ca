"""Finds the simplest polynomial that gives exactly the values that a number had in several passes.

Seven passes cannot fix the many coefficients of a total. But each size of a tensor, and the cost of
each operator, has only one or two: it is a product of axes and of the sizes that went in, or a
short sum of those. So a fit leaves most passes over to check it. Passes are known by their index.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import combinations, combinations_with_replacement
from math import log, prod
from typing import NamedTuple

from summarize.axes.polynomial import AxisSizes, Polynomial

Values = tuple[int | None, ...]  # one for each pass; None where the pass had no such number
_MOST_FACTORS, _MOST_SUMS_AS_FACTORS = 5, 4
_IN_PAIRS, _IN_TRIPLES = 30, 10  # how many of the simplest products are tried in such sums
_LONG_SEARCHES = 12  # sizes that depend on values never fit, and may be many


class Fit(NamedTuple):
    """A polynomial, and the passes in which it is true."""

    polynomial: Polynomial
    agreeing: frozenset[int]


class _Product(NamedTuple):
    """A possible term of a polynomial, and its value in each pass."""

    factors: tuple[Polynomial, ...]
    values: list[int]


class Fitter:
    """Fits polynomials to numbers that were seen in passes at the sizes `pass_sizes`.

    Each term of a fit uses up one pass. At least `checks` further passes must confirm it.
    """

    def __init__(self, pass_sizes: Sequence[AxisSizes], checks: int = 2) -> None:
        self._pass_sizes = pass_sizes
        self._checks = checks
        self._axes = tuple(map(Polynomial.axis, range(len(pass_sizes[0]))))
        self._fits: dict[tuple[Values, int], Fit] = {}
        self._failed_searches: set[tuple[Values, int, tuple[Polynomial, ...]]] = set()
        self._products: dict[tuple[Polynomial, ...], list[_Product]] = {}
        self._long_searches_left = _LONG_SEARCHES

    def fit(self, values: Values, required: int, sizes: Iterable[Polynomial] = ()) -> Fit | None:
        """A polynomial for the values, which is true at least in the pass `required`.

        `sizes` are those of nearby tensors. The last few that are sums, such as `T+1`, are tried
        as factors.
        """
        fit = self._fits.get((values, required))
        if fit or values[required] is None:
            return fit
        sums = dict.fromkeys(size for size in sizes if len(size.coefficients) > 1)
        search = values, required, tuple(sums)[-_MOST_SUMS_AS_FACTORS:]
        if search in self._failed_searches:
            return None
        if fit := self._search(*search):
            self._fits[values, required] = fit
        else:
            self._failed_searches.add(search)
        return fit

    def _search(self, values: Values, required: int, sums: tuple[Polynomial, ...]) -> Fit | None:
        """The fit that most passes confirm, beyond those that its terms use up."""
        known = {index: value for index, value in enumerate(values) if value is not None}
        # Near passes are the likeliest to follow the same rule, and unlike ones settle the most.
        others = sorted(known.keys() - {required}, key=lambda i: self._distance(required, i))
        may_disagree = 1 if len(known) > 5 else 0  # the size may have been rounded in one pass
        best, most_checks = None, self._checks - 1
        for count, candidates, is_long in self._candidates(sums):
            if is_long:
                if best or not self._long_searches_left:
                    break
                self._long_searches_left -= 1
            possible_checks = len(known) - count
            if possible_checks <= most_checks:
                continue
            choices = sorted({(required, *side[: count - 1]) for side in (others, others[::-1])})
            for terms in candidates:
                for rows in choices:
                    agreeing, scales = _solve(terms, rows, known, count + most_checks + 1)
                    if agreeing and self._are_varied(agreeing, terms):
                        best, most_checks = (agreeing, scales, terms), len(agreeing) - count
                if most_checks >= possible_checks - may_disagree:
                    break
            if most_checks >= max(len(known) - 2, self._checks):  # no more terms can do better
                break
        if best is None:
            return None
        agreeing, scales, terms = best
        parts = zip(scales, (term.factors for term in terms))
        return Fit(Polynomial.sum_of_products(parts), frozenset(agreeing))

    def _candidates(
        self, sums: tuple[Polynomial, ...]
    ) -> Iterator[tuple[int, Iterable[Sequence[_Product]], bool]]:
        """Batches of polynomials to try, the simplest first.

        Each is a number of terms, the choices of that many terms, and whether they are very many.
        """
        of_axes = self._products_of(())
        yield 1, combinations(of_axes, 1), False
        products = self._products_of(sums)
        if sums:
            yield 1, combinations(products, 1), False
        constant, *others = products
        yield 2, ((constant, other) for other in others), False
        yield 2, combinations(of_axes[1:_IN_PAIRS], 2), True
        yield 3, combinations(of_axes[:_IN_TRIPLES], 3), True

    def _products_of(self, sums: tuple[Polynomial, ...]) -> list[_Product]:
        """The products of the axes and of these sums. Those without powers come first."""
        if sums in self._products:
            return self._products[sums]
        factors = (*sums, *self._axes)
        # A size that is no integer in some pass is not true there, so any number will do.
        by_pass = [[int(factor.at(sizes)) for factor in factors] for sizes in self._pass_sizes]
        highest_power = max(3 - len(factors) // 3, 1)  # so that the products stay few
        choices = [
            choice
            for count in range(_MOST_FACTORS + 1)
            for choice in combinations_with_replacement(range(len(factors)), count)
            if all(choice.count(at) <= highest_power for at in choice)
        ]
        choices.sort(key=lambda choice: len(choice) - len(set(choice)))
        self._products[sums] = [
            _Product(
                tuple(factors[at] for at in choice),
                [prod(values[at] for at in choice) for values in by_pass],
            )
            for choice in choices
        ]
        return self._products[sums]

    def _are_varied(self, agreeing: list[int], terms: Sequence[_Product]) -> bool:
        """Whether enough of the agreeing passes differ in the very axes that the terms have."""
        axes = {axis for term in terms for factor in term.factors for axis in factor.axes}
        distinct = {tuple(self._pass_sizes[index][axis] for axis in axes) for index in agreeing}
        return not axes or len(distinct) >= len(terms) + self._checks

    def _distance(self, one: int, other: int) -> float:
        return abs(log(max(self._pass_sizes[one]) / max(self._pass_sizes[other])))


def _solve(
    terms: Sequence[_Product], rows: Sequence[int], known: dict[int, int], least: int
) -> tuple[list[int], list[Fraction]]:
    """Scale the terms to add up to the `known` values in the passes `rows`, by Cramer's rule.

    Returns all passes in which they then add up, and the scales. Both are empty if those passes
    are fewer than `least`.
    """
    columns = [[term.values[row] for row in rows] for term in terms]
    denominator, wanted = _determinant(columns), [known[row] for row in rows]
    numerators = [
        _determinant([*columns[:at], wanted, *columns[at + 1 :]]) for at in range(len(terms))
    ]
    sums = [0] * len(terms[0].values)
    for numerator, term in zip(numerators, terms):
        sums = [total + numerator * value for total, value in zip(sums, term.values)]
    agreeing = [index for index, value in known.items() if sums[index] == denominator * value]
    if not denominator or len(agreeing) < least:
        return [], []
    return agreeing, [Fraction(numerator, denominator) for numerator in numerators]


def _determinant(matrix: list[list[int]]) -> int:
    if len(matrix) == 1:
        return matrix[0][0]
    if len(matrix) == 2:
        (a, b), (c, d) = matrix
        return a * d - b * c
    return sum(
        (-1) ** at * row[0] * _determinant([other[1:] for other in matrix[:at] + matrix[at + 1 :]])
        for at, row in enumerate(matrix)
    )
