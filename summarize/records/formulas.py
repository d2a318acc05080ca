"""Figures as polynomials in named axes, each with the sizes for which it holds."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from math import prod

from summarize.records.units import count_text

_POWERS = dict(enumerate(["", "", *"²³⁴⁵⁶"]))


@dataclass(frozen=True, slots=True)
class Term:
    """One term of a polynomial: a fraction times some axes. For a power, an axis is repeated."""

    numerator: int
    denominator: int = 1
    axes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Span:
    """The sizes of one axis from `least` to `most` that are multiples of `multiple`.

    `changes_below` and `changes_above` say that the model did something else beyond that end.
    Otherwise no size beyond it was tried.
    """

    axis: str
    least: int
    most: int
    multiple: int = 1
    changes_below: bool = True
    changes_above: bool = True

    def __contains__(self, size: int) -> bool:
        return self.least <= size <= self.most and size % self.multiple == 0

    @property
    def has_changes(self) -> bool:
        return self.changes_above or (self.changes_below and self.least > self.multiple)

    def words(self, *, only_changes: bool) -> str:
        has_start = self.least > self.multiple and (self.changes_below or not only_changes)
        has_end = self.changes_above or not only_changes
        if self.least == self.most and has_end:
            return f"= {self.least:,}"
        words = [f"multiples of {self.multiple:,}"] if self.multiple > 1 else []
        if has_start:
            words.append(f"from {self.least:,}")
        if has_end:
            words.append(f"{'to' if has_start else 'up to'} {self.most:,}")
        return " ".join(words)


@dataclass(frozen=True, slots=True)
class Piece:
    """A polynomial, as a sum of terms, and the sizes of each axis for which it is true."""

    terms: tuple[Term, ...]
    spans: tuple[Span, ...]

    def holds_at(self, sizes: Mapping[str, int]) -> bool:
        return all(sizes[span.axis] in span for span in self.spans)

    def value_at(self, sizes: Mapping[str, int]) -> int:
        return int(_value_of(self.terms, sizes))

    def leading(self) -> Piece:
        """The piece without the terms that are always below a hundredth of another one."""
        least = {span.axis: span.least for span in self.spans}

        def outweighs(large: Term, small: Term) -> bool:
            grows_as_fast = Counter(small.axes) <= Counter(large.axes)
            return grows_as_fast and _value_of([large], least) > 100 * abs(
                _value_of([small], least)
            )

        kept = [t for t in self.terms if not any(outweighs(other, t) for other in self.terms)]
        return replace(self, terms=tuple(kept))

    def is_sound_for(self, axes: Sequence[str]) -> bool:
        """Whether the piece can be evaluated for these axes. One from a file may be damaged."""
        has_spans = [span.axis for span in self.spans if span.multiple > 0] == list(axes)
        return has_spans and all(t.denominator > 0 and set(t.axes) <= set(axes) for t in self.terms)


@dataclass(frozen=True, slots=True, repr=False)
class Formula:
    """A figure as a function of the named axes: `formula(B=8, T=8192)` is an exact int.

    As text its numbers are rounded, and `exact` has all their digits.
    A figure that changes its rule has several pieces.
    """

    figure: str
    pieces: tuple[Piece, ...]

    def __call__(self, /, **sizes: int) -> int:
        """The figure at these sizes. Raises ValueError where the formula is not known to hold."""
        names = [span.axis for span in self.pieces[0].spans]
        if sizes.keys() != set(names):
            raise ValueError(f"give a size for each of {_listed(names)}, and for nothing else")
        sizes = {name: operator.index(size) for name, size in sizes.items()}
        for piece in self.pieces:
            if piece.holds_at(sizes):
                return piece.value_at(sizes)
        asked = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise ValueError(
            f"the formula for {self.figure} holds {self.holds}, not for {asked}; "
            "make a summary at those sizes"
        )

    @property
    def holds(self) -> str:
        """Where it is known to be true, such as "for H and W multiples of 32 up to 4,480"."""
        return ", or ".join(where(piece.spans) for piece in self.pieces)

    @property
    def exact(self) -> str:
        """The expression with every term and every digit."""
        return self._text(lambda piece: size_text(piece.terms))

    def __repr__(self) -> str:
        return self._text(lambda piece: piece_text(self.figure, piece))

    def _text(self, write: Callable[[Piece], str]) -> str:
        if len(self.pieces) == 1:
            return write(self.pieces[0])
        return "; ".join(f"{write(piece)} {where(piece.spans)}" for piece in self.pieces)


def piece_text(figure: str, piece: Piece) -> str:
    """A rounded expression, with what all terms share in front: `B·T·(7.50G + 262k·T)`."""
    shared, rests = _factor_out(piece.terms)
    text, unit = _rounded_sum(rests), " bytes" if figure.endswith("bytes") else ""
    has_signs = len(rests) > 1 or any(term.numerator < 0 for term in rests)
    if shared or (unit and has_signs):
        text = "·".join([*_powers(shared), f"({text})"])
    return text + unit


def _value_of(terms: Sequence[Term], sizes: Mapping[str, int]) -> Fraction:
    parts = (Fraction(t.numerator * prod(sizes[a] for a in t.axes), t.denominator) for t in terms)
    return sum(parts, Fraction())


def where(spans: Sequence[Span], *, only_changes: bool = False) -> str:
    """Spans in words: `for B up to 64, H and W multiples of 32 up to 4,480`."""
    alike = groupby(spans, key=lambda span: span.words(only_changes=only_changes))
    parts = [f"{_listed([span.axis for span in group])} {words}" for words, group in alike if words]
    return f"for {', '.join(parts)}" if parts else ""


def size_text(terms: Sequence[Term]) -> str:
    """An exact expression: `H·W/256+1`."""
    text = ""
    for term in sorted(terms, key=lambda term: (term.numerator < 0, -len(term.axes))):
        text += "-" if term.numerator < 0 else "+"
        text += _product(str(abs(term.numerator)), term.axes)
        if term.denominator > 1:
            text += f"/{term.denominator}"
    return text.removeprefix("+") or "0"


def _factor_out(terms: Sequence[Term]) -> tuple[list[str], list[Term]]:
    """The axes that all of several terms have, and the terms without those axes."""
    if len(terms) < 2:
        return [], list(terms)
    rests = [list(term.axes) for term in terms]
    shared = []
    for axis in terms[0].axes:
        if all(axis in rest for rest in rests):
            shared.append(axis)
            for rest in rests:
                rest.remove(axis)
    return shared, [replace(term, axes=tuple(rest)) for term, rest in zip(terms, rests)]


def _rounded_sum(terms: Sequence[Term]) -> str:
    text = ""
    for term in sorted(terms, key=lambda term: (term.numerator < 0, len(term.axes))):
        size = Fraction(abs(term.numerator), term.denominator)
        number = f"{float(size):.3g}" if size < 100 else count_text(round(size))
        text += " - " if term.numerator < 0 else " + "
        text += _product(number, _powers(term.axes))
    return text.removeprefix(" + ").strip() or "0"


def _product(number: str, factors: Sequence[str]) -> str:
    return "·".join(factors if factors and number == "1" else [number, *factors])


def _powers(axes: Sequence[str]) -> list[str]:
    counts = [(axis, len(list(copies))) for axis, copies in groupby(axes)]
    return [axis + _POWERS.get(count, f"^{count}") for axis, count in counts]


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
