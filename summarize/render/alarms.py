"""Words the alarms: the `!` lines above a view, which say what is wrong and where."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from summarize.records.graph import Alarm, Graph, Nonfinite
from summarize.records.units import listing
from summarize.render.cells import number_text

_WORDS = {
    "spoilt": "NaN or infinity was already in {weights}.",
    "overwritten": "{nodes} wrote the first NaN or infinity, into {weights}.",
    "dead": "Dead or saturated: next to nothing gets through {nodes}.",
    "vanishing": "The gradient vanishes: {first} receives {factor} times less than {last}.",
    "exploding": "The gradient explodes: {first} receives {factor} times more than {last}.",
    "no_optimizer": "No optimizer holds {weights}.",
}


class AlarmText(NamedTuple):
    """An alarm in words. `place` is the name of the node or weight to look at first."""

    text: str
    place: str


def alarms(graph: Graph) -> list[str]:
    return [alarm.text for alarm in alarm_texts(graph)]


def alarm_texts(graph: Graph) -> Iterator[AlarmText]:
    """Yield the graph's alarms in words. A cause comes before what it may have caused."""
    spoilt = [alarm for alarm in graph.alarms if alarm.kind == "spoilt"]
    yield from map(_alarm_text, spoilt)
    if graph.nonfinite and graph.nonfinite.phase != "update":
        yield _first_nonfinite(graph, graph.nonfinite, has_cause=bool(spoilt))
    yield from (_alarm_text(alarm) for alarm in graph.alarms if alarm not in spoilt)
    by_reason = defaultdict(list)
    for name, reason in graph.no_gradient:
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield AlarmText(f"No gradient for {listing(names, quote='')}: {reason}.", names[0])


def _alarm_text(alarm: Alarm) -> AlarmText:
    places = (*alarm.nodes, *alarm.weights) or ("",)
    factor = float(f"{alarm.factor or 0:.2g}")
    text = _WORDS[alarm.kind].format(
        nodes=listing(alarm.nodes, quote=""),
        weights=listing(alarm.weights, quote="") or "its weights",
        first=places[0],
        last=places[-1],
        factor=f"{factor:,.0f}" if factor < 1e7 else number_text(factor),
    )
    return AlarmText(text, places[0])


def _first_nonfinite(graph: Graph, found: Nonfinite, *, has_cause: bool) -> AlarmText:
    node = next(node for node in graph.nodes if node.name == found.node)
    if found.phase == "backward":
        what = "NaN or infinity arose in the backward pass of"
    else:
        nans = any(output.stats and output.stats.nans for output in node.outputs)
        if node.kind == "input":
            how = "came in with"
        elif has_cause:
            how = "came out of"
        else:
            how = "arose in"
        what = f"{'NaN' if nans else 'infinity'} {how}"
    end = f", at {node.location}" if node.location else "."
    lead = "With a GradScaler, which expects this now and then, the" if found.is_scaled else "The"
    return AlarmText(f"{lead} first {what} {node.name}{end}", node.name)
