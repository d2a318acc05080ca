"""What can be odd about a row."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from summarize.records.graph import Graph


class Oddity(Enum):
    """The kinds of mark. Each value is its wording, with a place for the mark's detail."""

    CALLS = "{} calls"
    TOTAL_OF_TURNS = "total of {} turns"
    TURNS = "{} of the turns"
    SHAPES_VARY = "shapes vary"
    NEVER_RAN = "never ran"
    PART_NEVER_RAN = "{} never ran"
    UNUSED = "unused"
    SHARED = "shared with {}"
    SAME_AS = "same as {}"
    FROZEN = "frozen"
    PARTLY_FROZEN = "partly frozen"
    TRAINABLE = "trainable"
    PARTLY_TRAINABLE = "partly trainable"
    TRAIN = "train"
    EVAL = "eval"
    PARTLY_TRAIN = "partly train"
    PARTLY_EVAL = "partly eval"
    IN_PARALLEL = "in parallel"
    REMARK = "{}"
    NO_GRADIENT = "no gradient"
    NOT_FINITE = "not finite"
    GRADIENT_NOT_FINITE = "gradient not finite"
    WEIGHT_NOT_FINITE = "weight not finite"
    WRITES_NOT_FINITE = "writes NaN or inf"
    DEAD = "dead"
    VANISHING = "gradient vanishes"
    EXPLODING = "gradient explodes"
    NO_OPTIMIZER = "no optimizer"


class Mark(NamedTuple):
    """One thing to say about a row."""

    kind: Oddity
    detail: str | int = ""

    def __str__(self) -> str:
        return self.kind.value.format(self.detail)


NEVER_RAN, IN_PARALLEL = Mark(Oddity.NEVER_RAN), Mark(Oddity.IN_PARALLEL)
_OF_PHASE = {
    "forward": Oddity.NOT_FINITE,
    "backward": Oddity.GRADIENT_NOT_FINITE,
    "update": Oddity.WRITES_NOT_FINITE,
}
_OF_TREND = {"vanishing": Oddity.VANISHING, "exploding": Oddity.EXPLODING}
_OF_WEIGHTS = {"spoilt": Oddity.WEIGHT_NOT_FINITE, "no_optimizer": Oddity.NO_OPTIMIZER}
# Rows with one of these still fold, and a module has it for all its parts.
WEIGHT_ALARMS = frozenset(map(Mark, (Oddity.NO_GRADIENT, *_OF_WEIGHTS.values())))
DEAD = Mark(Oddity.DEAD)


def alarms_by_node(graph: Graph) -> dict[str, Mark]:
    marks: dict[str, Mark] = {}
    for alarm in graph.alarms:
        if alarm.kind == "dead":
            marks |= dict.fromkeys(alarm.nodes, DEAD)
        elif alarm.kind in _OF_TREND:
            marks |= dict.fromkeys(alarm.nodes[:1], Mark(_OF_TREND[alarm.kind]))
    if graph.nonfinite:
        marks[graph.nonfinite.node] = Mark(_OF_PHASE[graph.nonfinite.phase])
    return marks


def alarms_by_weight(graph: Graph) -> dict[str, Mark]:
    marks = {name: Mark(Oddity.NO_GRADIENT) for name, _ in graph.no_gradient}
    for alarm in reversed(graph.alarms):
        if alarm.kind in _OF_WEIGHTS:
            marks |= dict.fromkeys(alarm.weights, Mark(_OF_WEIGHTS[alarm.kind]))
    return marks
