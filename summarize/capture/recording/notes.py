"""The notes that tell a reader what to know, or to distrust, about a pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from summarize.capture.recording.modules import ModuleIndex
from summarize.capture.recording.recorder import OTHER_THREADS
from summarize.engine.dataflow import Step
from summarize.engine.lazy_values import Evaluator
from summarize.engine.unseen import OUTSIDE_TORCH
from summarize.records.messages import INPUT_DATA, Message, Term
from summarize.records.units import listing

RANDOM_INPUT = Message(
    "random_input",
    "The path depends on values from random input. Pass ",
    INPUT_DATA,
    " to follow your own.",
)
WORK_OUTSIDE_TORCH = Message(
    "work_outside_torch",
    "MACs are a lower bound: what the model computes outside torch's operators, as in NumPy or a "
    "compiled extension, cannot be seen.",
)


def notes_on_steps(steps: Sequence[Step]) -> Iterator[Message]:
    """Notes on work whose MACs are unknown, and on inputs that no step read."""
    missed = [name for step in steps for name in step.uncounted]
    if OTHER_THREADS in missed:
        yield Message(
            "uncounted_macs",
            "MACs are a lower bound: what the model does in other threads cannot be seen.",
        )
    if OUTSIDE_TORCH in missed:
        yield WORK_OUTSIDE_TORCH
    if operators := [name for name in missed if name not in (OTHER_THREADS, OUTSIDE_TORCH)]:
        yield Message(
            "uncounted_macs",
            f"MACs are a lower bound: there is no formula for {listing(operators, 12)}. ",
            Term("", "In Python, "),
            "summarize.register_macs adds one.",
        )
    read = {source for step in steps for source in step.sources}
    inputs = [step for step in steps if step.kind == "input" and step.same_as is None]
    unread = [step.name for step in inputs if step not in read]
    if unread and steps[-1].kind == "output":
        yield Message(
            "unread_input",
            f"No step reads {listing(unread)}. A mask that hides nothing is often dropped.",
        )


def notes_on_weights(index: ModuleIndex, *, has_run: bool) -> Iterator[Message]:
    """Notes on parameters that are not counted, or not in the usual way."""
    if index.unregistered:
        yield Message(
            "uncounted_weights",
            f"{sum(index.unregistered.values()):,} parameters are not registered, so they are not "
            f"counted, trained or saved: put {listing(index.unregistered)} in an nn.ModuleList.",
        )
    if has_run and index.misses_weights:
        yield Message(
            "unknown_weights",
            "It uses parameters that none of these modules holds, so they are not counted. Make "
            "them part of a module, and pass that.",
        )
    if index.lazy:
        yield Message(
            "uncounted_weights",
            "Lazy parameters have no size until they run, and are left out: "
            f"{listing(index.lazy)}.",
        )
    if index.oddly_packed:
        yield Message(
            "uncounted_weights",
            f"The weights of {listing(index.oddly_packed)} seem to be packed in an unknown "
            "way, so the model may have more parameters than are counted.",
        )
    if index.is_sharded:
        yield Message(
            "sharded",
            "The weights are sharded. Parameters and MACs are the whole model's. Bytes are this "
            "process's share, without what it gathers for a step.",
        )


def notes_on_values(evaluator: Evaluator) -> Iterator[Message]:
    """Notes on the values that a shape-only pass had to make up."""
    if evaluator.guessed:
        yield Message(
            "estimate",
            "The path depends on values, and there are no weights at hand to compute them. It was "
            "chosen with random stand-ins, so the figures are estimates.",
        )
    elif evaluator.used_stand_ins:
        yield Message(
            "estimate",
            "Values that come from the weights, such as a router's choices, were replaced with "
            "stand-ins. A real run may divide the work differently.",
        )
    if evaluator.executed and evaluator.read_made_up_input:
        yield RANDOM_INPUT


def asides_on(evaluator: Evaluator) -> Iterator[Message]:
    """Notes that are not printed, because a reader can do nothing about them."""
    if evaluator.ruleless:
        reason = f"there is no shape rule for {listing(evaluator.ruleless)}"
    elif evaluator.executed:
        reason = "the model reads a value that depends on its weights"
    else:
        return
    yield Message("ran_kernels", f"Real kernels ran, because {reason}.")
