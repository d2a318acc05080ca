"""Passes with other dtypes or a batch axis, for a model that refuses the inputs that we guessed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from math import prod

import torch
from torch import nn

from summarize.capture.dtype_probe import probe_dtypes
from summarize.capture.forward import RunOptions, RunResult, run_once
from summarize.capture.inputs import Inputs, parse_dtype
from summarize.records import symptoms
from summarize.records.failure import Failure
from summarize.records.graph import Graph
from summarize.records.messages import Message
from summarize.records.paths import reachable
from summarize.records.unsupported import MAX_ELEMENTS, WritesToWeights

_FEW_INPUTS = 2  # whose dtypes are quicker to find one at a time
_NEEDED_GRADIENTS = Message(
    "needed_gradients", "The model needs gradients, so the peak includes what autograd saves."
)


def run_adjusting_inputs(
    model: nn.Module, inputs: Inputs, options: RunOptions
) -> tuple[RunResult, Inputs]:
    """Run the model, and change our guesses about its inputs for as long as it gets further."""
    run = _run_as_needed(model, inputs, options)
    while run.failure and not run.failure.is_our_limit:
        for candidate in _other_guesses(model, inputs, run.graph, run.failure):
            other = _run_as_needed(model, candidate, options)
            adds_batch = candidate.batch_was_added and not inputs.batch_was_added
            if _gets_further(other, run) and not (
                adds_batch and _only_hides_the_second_axis(model, inputs, other)
            ):
                run, inputs = other, candidate
                break
        else:
            break
    return run, inputs


def _run_as_needed(model: nn.Module, inputs: Inputs, options: RunOptions) -> RunResult:
    """One pass, repeated if it turns out to need weights of its own, or gradients."""
    run = run_once(model, inputs, options)
    error = run.failure.error if run.failure else None
    if isinstance(error, WritesToWeights):
        return _run_as_needed(model, inputs, options._replace(copy_weights=True))
    if not options.gradients and symptoms.needs_gradients(error):
        run = _run_as_needed(model, inputs, options._replace(gradients=True))
        return run.with_note(_NEEDED_GRADIENTS)
    return run


def _gets_further(new: RunResult, old: RunResult) -> bool:
    return new.failure is None or new.failure.is_our_limit or _progress(new) > _progress(old)


def _only_hides_the_second_axis(model: nn.Module, inputs: Inputs, batched: RunResult) -> bool:
    """Whether a batch axis helps only by moving the first size to where the model reads a length.

    Then the model takes as many axes as were given, and one of the sizes is at fault.
    """
    moved = {
        name: replace(spec, shape=(spec.shape[0], spec.shape[0], *spec.shape[2:]))
        for name, spec in inputs.specs.items()
        if len(spec.shape) > 1 and spec.shape[0] != spec.shape[1]
    }
    if not moved or any(prod(spec.shape) >= MAX_ELEMENTS for spec in moved.values()):
        return False
    other = run_once(model, inputs.with_specs(moved), batched.options._replace(tracer="hooks"))
    if other.failure is None:
        return True
    return batched.failure is not None and _progress(other) >= _progress(batched)


def _progress(run: RunResult) -> tuple[int, bool]:
    """How far a pass got. On a tie, convolutions that had a batch axis give the better advice."""
    had_batch_axis = [
        len(node.outputs[0].shape) == int(convolution[1]) + 2
        for node in run.graph.nodes
        if node.outputs and (convolution := re.fullmatch(r"Conv(\d)d", node.type))
    ]
    return len(run.graph.nodes), all(had_batch_axis)


def _other_guesses(
    model: nn.Module, inputs: Inputs, graph: Graph, failure: Failure
) -> Iterator[Inputs]:
    """The inputs to try after this failure, the likeliest first."""
    specs = inputs.specs
    guessed = {name: spec for name, spec in specs.items() if not spec.fixed}
    complex_ones = {name: spec for name, spec in guessed.items() if spec.dtype.is_complex}
    if complex_ones:
        real = {name: replace(s, dtype=s.dtype.to_real()) for name, s in complex_ones.items()}
        yield inputs.with_specs(real)
    if symptoms.mentions_dtypes(failure.error):
        if len(guessed) > _FEW_INPUTS and (found := probe_dtypes(model, inputs)):
            yield inputs.with_specs(found)
        wanted = [torch.bool] if symptoms.needs_booleans(failure.error) else [torch.int64]
        wanted += [parse_dtype(o.info.dtype) for o in failure.operands() if o.is_weight][:1]
        for name in inputs_behind(graph, failure):
            for dtype in wanted:
                if name in guessed and dtype is not specs[name].dtype:
                    yield inputs.with_specs({name: replace(specs[name], dtype=dtype, fixed=True)})
    if specs and not inputs.batch_was_added:
        batched = {name: replace(spec, shape=(1, *spec.shape)) for name, spec in specs.items()}
        yield replace(inputs.with_specs(batched), batch_was_added=True)


def inputs_behind(graph: Graph, failure: Failure) -> list[str]:
    """The names of the inputs that feed the failing step, nearest first."""
    nodes = {node.name: node for node in graph.nodes}
    sources = [o.source for o in failure.operands() if o.source and o.source in nodes]
    ancestors = reachable(sources, lambda name: nodes[name].sources)
    return [name for name in ancestors if nodes[name].kind == "input"]
