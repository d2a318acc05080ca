"""The sentences that tell a reader what to know, or to distrust, about a capture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from summarize.capture.recording.modules import ModuleIndex
from summarize.capture.recording.recorder import OTHER_THREADS, SAME_AS
from summarize.engine.lazy_values import Evaluator
from summarize.engine.unseen import OUTSIDE_TORCH
from summarize.records.graph import Node
from summarize.records.units import listing

RANDOM_INPUT = "The path depends on values from random input. Pass input_data to follow your own."
UNSEEN_WORK = (
    "MACs are a lower bound: what the model computes outside torch's operators, as in NumPy or a "
    "compiled extension, cannot be seen."
)
UNKNOWN_WEIGHTS = (
    "It uses parameters that none of these modules holds, so they are not counted. Make them part "
    "of a module, and pass that."
)


def notes_on(
    nodes: Sequence[Node], module_index: ModuleIndex, evaluator: Evaluator | None
) -> Iterator[str]:
    missed = [name for node in nodes for name in node.uncounted]
    if OTHER_THREADS in missed:
        yield "MACs are a lower bound: what the model does in other threads cannot be seen."
    if OUTSIDE_TORCH in missed:
        yield UNSEEN_WORK
    if uncounted := [name for name in missed if name not in (OTHER_THREADS, OUTSIDE_TORCH)]:
        yield (
            f"MACs are a lower bound: there is no formula for {listing(uncounted, 12)}. "
            "summarize.register_macs adds one."
        )
    read = {source for node in nodes for source in node.sources}
    given = [n.name for n in nodes if n.kind == "input" and not n.remark.startswith(SAME_AS)]
    unread = [name for name in given if name not in read]
    if unread and nodes[-1].kind == "output":
        yield f"No step reads {listing(unread)}. A mask that hides nothing is often dropped."
    if module_index.unregistered:
        yield (
            f"{sum(module_index.unregistered.values()):,} parameters are not registered, "
            "so they are not "
            "counted, trained or saved: "
            f"put {listing(module_index.unregistered)} in an nn.ModuleList."
        )
    if nodes and module_index.misses_weights:
        yield UNKNOWN_WEIGHTS
    if module_index.lazy:
        yield (
            "Lazy parameters have no size until they run, and are left out: "
            f"{listing(module_index.lazy)}."
        )
    if module_index.oddly_packed:
        yield (
            f"The weights of {listing(module_index.oddly_packed)} seem to be packed in an unknown "
            "way, so the model may have more parameters than are counted."
        )
    if module_index.is_sharded:
        yield (
            "The weights are sharded. Parameters and MACs are the whole model's. Bytes are this "
            "process's share, without what it gathers for a step."
        )
    if evaluator is None:
        return
    if evaluator.guessed:
        yield (
            "The path depends on values, and there are no weights at hand to compute them. It was "
            "chosen with random stand-ins, so the figures are estimates."
        )
    elif evaluator.used_stand_ins:
        yield (
            "Values that come from the weights, such as a router's choices, were replaced with "
            "stand-ins. A real run may divide the work differently."
        )
    if evaluator.executed and evaluator.read_made_up_input:
        yield RANDOM_INPUT


def asides_on(evaluator: Evaluator | None) -> Iterator[str]:
    """The notes that a reader can do nothing about."""
    if evaluator and evaluator.ruleless:
        names = listing(evaluator.ruleless)
        yield f"Real kernels ran, because there is no shape rule for {names}."
    elif evaluator and evaluator.executed:
        yield "Real kernels ran, because the model reads a value that depends on its weights."
