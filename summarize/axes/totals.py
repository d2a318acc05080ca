"""The formula of a total: the sum of its parts' polynomials, checked against each pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from math import gcd

from summarize.axes.fitting import Fitter, Values
from summarize.axes.passes import ResizedPasses
from summarize.axes.polynomial import AxisSizes, Polynomial
from summarize.axes.rounding import Rounding
from summarize.records.formulas import Piece, Span

Parts = Mapping[tuple[str, int], int]  # by a node's name, and a number within the node
_LEAST_PASSES = 3


def fit_total(
    passes: ResizedPasses,
    fitter: Fitter,
    rounding: Rounding,
    parts: Sequence[Parts],
    tensor_sizes: Mapping[str, list[Polynomial]],
    required: Sequence[int],
) -> list[Piece]:
    """The polynomials that a total follows in the passes `required`, each with where it holds.

    `parts` has what the total is the sum of in each pass. `tensor_sizes` has each node's sizes.
    """
    totals = tuple(sum(of_pass.values()) for of_pass in parts)

    def candidates(index: int) -> Iterator[Polynomial]:
        if of_parts := _sum_of_parts(fitter, parts, tensor_sizes, index):
            yield of_parts
        # A loop over an axis has other parts at each size.
        if of_total := fitter.fit(totals, index):
            yield of_total.polynomial

    pieces: list[Piece] = []
    for index in required:
        named_sizes = dict(zip(passes.names, passes.sizes[index]))
        if any(piece.holds_at(named_sizes) for piece in pieces):
            continue
        for polynomial in candidates(index):
            wrong = {i for i, sizes in enumerate(passes.sizes) if polynomial.at(sizes) != totals[i]}
            spans = confirmed_spans(passes, rounding, wrong, polynomial)
            if spans and not any(_overlap(spans, piece.spans) for piece in pieces):
                pieces.append(Piece(polynomial.terms(passes.names), spans))
                break
    return pieces


def _sum_of_parts(
    fitter: Fitter,
    parts: Sequence[Parts],
    tensor_sizes: Mapping[str, list[Polynomial]],
    required: int,
) -> Polynomial | None:
    """The sum of a polynomial for each part of the pass `required`. None if a part has none."""
    counts: Counter[Values] = Counter()
    node_names = {}
    for key in parts[required]:
        values = tuple([of_pass.get(key) for of_pass in parts])
        counts[values] += 1
        node_names[values] = key[0]
    terms = []
    for values, count in counts.items():
        fit = fitter.fit(values, required, tensor_sizes.get(node_names[values], ()))
        if fit is None:
            return None
        terms.append((Fraction(count), [fit.polynomial]))
    return Polynomial.sum_of_products(terms)


def confirmed_spans(
    passes: ResizedPasses, rounding: Rounding, wrong: set[int], polynomial: Polynomial | None = None
) -> tuple[Span, ...]:
    """The sizes of each axis for which we trust a formula that is true in all passes but `wrong`.

    They take in no wrong pass, none in which the model failed, and no size that it may round.
    Empty if too few passes agree.
    """
    excluded = [sizes for sizes, f in passes.failed.items() if f and not f.is_our_limit]
    excluded += [passes.sizes[index] for index in wrong]
    agreeing = [index for index in range(len(passes.sizes)) if index not in wrong]
    while len(agreeing) >= _LEAST_PASSES:
        by_axis = list(zip(*(passes.sizes[index] for index in agreeing)))
        spans = tuple(
            Span(name, min(seen), max(seen), gcd(*seen))
            for name, seen in zip(passes.names, by_axis)
        )
        is_too_wide = any(all(n in span for n, span in zip(sizes, spans)) for sizes in excluded)
        is_confirmed = not is_too_wide and _are_varied_enough(by_axis, polynomial)
        if is_confirmed and not rounding.may_occur(spans, agreeing):
            return _with_changes(spans, excluded, passes.batch)
        agreeing.pop()  # the last ones have the least aligned sizes
    return ()


def _with_changes(
    spans: tuple[Span, ...], excluded: list[AxisSizes], batch: int | None
) -> tuple[Span, ...]:
    """Note the ends beyond which the model did something else, at the `excluded` sizes.

    The batch is held to be the cause only where no other axis can be.
    """
    beyond: list[list[int]] = [[] for _ in spans]
    for sizes in excluded:
        outside = {at for at, span in enumerate(spans) if sizes[at] not in span}
        for at in outside - {batch} or outside:
            beyond[at].append(sizes[at])
    return tuple(
        replace(
            span,
            changes_below=any(size < span.least for size in sizes),
            changes_above=any(size > span.most for size in sizes),
        )
        for span, sizes in zip(spans, beyond)
    )


def _are_varied_enough(by_axis: Sequence[Sequence[int]], polynomial: Polynomial | None) -> bool:
    """Whether the axes varied independently, each over more sizes than its highest power."""
    monomials = [monomial for monomial, _ in polynomial.coefficients] if polynomial else []
    for axis, sizes in enumerate(map(set, by_axis)):
        power = max((monomial.count(axis) for monomial in monomials), default=0)
        if sizes != {1} and len(sizes) < max(power + 1, _LEAST_PASSES):
            return False
    return not any(_lie_on_a_line(xs, ys) for xs, ys in combinations(by_axis, 2))


def _lie_on_a_line(xs: Sequence[int], ys: Sequence[int]) -> bool:
    """Whether two axes vary along one line only, which says nothing of the sizes beside it."""
    offsets = [(x - xs[0], y - ys[0]) for x, y in zip(xs, ys)]
    is_line = all(a * d == b * c for (a, b), (c, d) in combinations(offsets, 2))
    return is_line and len(set(xs)) > 1 and len(set(ys)) > 1


def _overlap(one: Sequence[Span], other: Sequence[Span]) -> bool:
    return all(a.least <= b.most and b.least <= a.most for a, b in zip(one, other))
