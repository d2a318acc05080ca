"""Gradients that vanish or explode on their way back through the layers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from summarize.engine.dataflow import Step
from summarize.records.graph import Alarm

# A fresh ResNet-152, which trains well, can have a rise of 3,000 times.
_VANISHES, _EXPLODES = 1000, 10_000


def trend_of(norms: Mapping[Step, float]) -> Iterator[Alarm]:
    """`norms` has the gradient at each layer's output in one backward pass, in forward order.

    The strongest of the first quarter is compared with that of the last, so that a weak side
    branch means nothing. A layer that runs many times counts once.
    """
    strongest: dict[object, Step] = {}
    for step, norm in norms.items():
        if 0 < norm < math.inf:  # a zero comes from a layer that starts at zero, on purpose
            rival = strongest.setdefault(step.weights[0], step)
            strongest[step.weights[0]] = max(rival, step, key=norms.__getitem__)
    layers = list(strongest.values())
    if len(layers) < 3:
        return
    quarter = max(len(layers) // 4, 1)
    early, late = (
        max(part, key=norms.__getitem__) for part in (layers[:quarter], layers[-quarter:])
    )
    if norms[early] > _EXPLODES * norms[late]:
        yield Alarm("exploding", _names(early, late), factor=norms[early] / norms[late])
    elif norms[late] > _VANISHES * norms[early]:
        yield Alarm("vanishing", _names(early, late), factor=norms[late] / norms[early])


def _names(*steps: Step) -> tuple[str, ...]:
    return tuple((step.merged_into or step).name for step in steps)
