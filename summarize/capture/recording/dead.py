"""Activations that pass nothing on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from math import prod

from summarize.records.graph import Alarm, Node

_ACTIVATION = re.compile("elu|silu|swish|mish|tanh|sigmoid|softplus|threshold", re.IGNORECASE)
_FEWEST_VALUES = 32  # fewer can all be zero by chance
_MOSTLY_ZERO, _FLAT = 0.99, 0.005


def dead_activations(nodes: Sequence[Node]) -> Iterator[Alarm]:
    by_name = {node.name: node for node in nodes}
    # Outside the models an activation is part of a loss, and a hinge may well be zero.
    candidates = (node for node in nodes if node.call or nodes[-1].kind == "output")
    if dead := [n.name for n in candidates if n.sources and _is_dead(n, by_name[n.sources[-1]])]:
        yield Alarm("dead", nodes=tuple(dead))


def _is_dead(node: Node, source: Node) -> bool:
    """Whether its input is alive, and its output nearly all zero, or flat as at a sigmoid's end."""
    if not (node.outputs and source.outputs and _ACTIVATION.search(f"{node.type} {node.settings}")):
        return False
    given, made = source.outputs[0].stats, node.outputs[0].stats
    if not (given and made) or made.nans or prod(node.outputs[0].shape) < _FEWEST_VALUES:
        return False
    if made.zeros >= _MOSTLY_ZERO:
        return given.zeros < _MOSTLY_ZERO
    is_elementwise = not node.macs and node.outputs[0].shape == source.outputs[0].shape
    return is_elementwise and (made.std or 0) < _FLAT * (given.std or 0)
