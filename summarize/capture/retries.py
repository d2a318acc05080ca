"""Which attempts to make, and in what order, until one of them answers."""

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
from summarize.capture.recording.notes import RANDOM_INPUT, UNSEEN_WORK
from summarize.engine.unseen import OUTSIDE_TORCH
from summarize.records import symptoms
from summarize.records.failure import MADE_UP_VALUES, Failure
from summarize.records.graph import Graph
from summarize.records.unsupported import MAX_ELEMENTS, NeedsRealRun, OutOfSight, WritesToWeights

# We repeat a failed pass for real to be sure that the fault is not ours, but not at any price.
_MAX_BYTES_TO_CONFIRM = 8 << 30
_FEW_INPUTS = 2  # whose dtypes are quicker to find one at a time


def capture(model: nn.Module, inputs: Inputs, run_options: RunOptions) -> tuple[RunResult, Inputs]:
    """The best outcome, and the inputs that gave it."""
    run, inputs = adjusting(model, inputs, run_options)
    if _lost_track_in_a_packed_layer(run):
        plain, mended = adjusting(model, inputs, run_options._replace(trusts_users_layers=False))
        is_alike = run.failure or plain.graph.ends("output") == run.graph.ends("output")
        if is_alike and not plain.failure:
            run, inputs = plain, mended
    failure = run.failure
    if (
        failure
        and not run_options.real
        and run_options.may_execute
        and _worth_a_real_run(run, failure)
    ):
        reason = fallback_reason = _first_line(failure.error)
        if not isinstance(failure.error, NeedsRealRun):
            reason = f"shape-only tensors could not follow it ({reason})"
            fallback_reason = "it may work on tensors outside torch's operators"
        elif not isinstance(failure.error, OutOfSight):
            fallback_reason = ""
        run, inputs = adjusting(
            model, inputs, run_options._replace(real=True, fallback_reason=fallback_reason)
        )
        run = noting(run, f"The model ran for real, because {reason}.")
        if isinstance(failure.error, OutOfSight) and failure.error.__cause__:
            run = _with_unseen_work(run, failure.module)
    if inputs.specs and run.read_made_up_values:
        run = _checked_against_other_values(model, inputs, run)
    return run, inputs


def _lost_track_in_a_packed_layer(run: RunResult) -> bool:
    """Whether a layer of the user's hands its codes to a kernel that we cannot follow or count."""
    layers, failure = run.users_packed_layers, run.failure
    if failure:
        return failure.module in layers and not failure.certain
    return bool(layers) and any(n.uncounted and n.module in layers for n in run.graph.nodes)


def _with_unseen_work(run: RunResult, path: str) -> RunResult:
    """Mark a module that hands its tensors to compiled code, if the real run saw no trace of it."""
    graph = run.graph
    call = next((call for call in graph.calls if call.module == path), None)
    if UNSEEN_WORK in graph.notes or call is None or call.start == call.stop:
        return run
    nodes = list(graph.nodes)
    last = nodes[call.stop - 1]
    nodes[call.stop - 1] = replace(
        last, uncounted=(*last.uncounted, OUTSIDE_TORCH), bookkeeping=False
    )
    return noting(run._replace(graph=replace(graph, nodes=tuple(nodes))), UNSEEN_WORK)


def _checked_against_other_values(model: nn.Module, inputs: Inputs, run: RunResult) -> RunResult:
    """Mark the figures as guessed if they change with the values that we made up."""
    graph = run.graph
    if run.failure or graph.guessed:
        return noting(run, MADE_UP_VALUES) if run.failure else run
    other = run_once(
        model, inputs, run.run_options._replace(tracer="hooks", values=False, contrast=True)
    )
    if other.failure or _figures(other.graph) == _figures(graph):
        differs = not other.failure and _shapes(other.graph) != _shapes(graph)
        return noting(run, RANDOM_INPUT) if differs and RANDOM_INPUT not in graph.notes else run
    notes = tuple(note for note in graph.notes if note != RANDOM_INPUT)
    return noting(
        run._replace(graph=replace(graph, guessed=True, notes=notes)),
        "The figures depend on the input's values, and those were made up. "
        "Pass input_data for exact ones.",
    )


def _shapes(graph: Graph) -> object:
    return [t.shape for node in graph.nodes if not node.bookkeeping for t in node.outputs]


def _figures(graph: Graph) -> object:
    return sum(node.macs for node in graph.nodes), [t.shape for t in graph.ends("output")]


def _worth_a_real_run(run: RunResult, failure: Failure) -> bool:
    if not run.has_all_data or failure.certain:
        return False
    if failure.ours:
        return isinstance(failure.error, NeedsRealRun)
    return (run.graph.peak_bytes or 0) < _MAX_BYTES_TO_CONFIRM


def _persisting(model: nn.Module, inputs: Inputs, run_options: RunOptions) -> RunResult:
    """One attempt, repeated if it turns out to need weights of its own, or gradients."""
    run = run_once(model, inputs, run_options)
    error = run.failure.error if run.failure else None
    if isinstance(error, WritesToWeights):
        return _persisting(model, inputs, run_options._replace(copy_weights=True))
    if not run_options.gradients and symptoms.needs_gradients(error):
        run = _persisting(model, inputs, run_options._replace(gradients=True))
        return noting(run, "The model needs gradients, so the peak includes what autograd saves.")
    return run


def adjusting(
    model: nn.Module, inputs: Inputs, run_options: RunOptions
) -> tuple[RunResult, Inputs]:
    """Mend our guesses about the inputs, for as long as that takes the model further."""
    run = _persisting(model, inputs, run_options)
    while run.failure and not run.failure.ours:
        for candidate in _alternatives(model, inputs, run.graph, run.failure):
            other = _persisting(model, candidate, run_options)
            is_batched = candidate.batch_was_added and not inputs.batch_was_added
            if _gets_further(other, run) and not (
                is_batched and _only_hides_the_second_axis(model, inputs, other)
            ):
                run, inputs = other, candidate
                break
        else:
            break
    return run, inputs


def _gets_further(new: RunResult, old: RunResult) -> bool:
    return new.failure is None or new.failure.ours or _progress(new) > _progress(old)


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
    other = run_once(model, inputs.with_specs(moved), batched.run_options._replace(tracer="hooks"))
    if other.failure is None:
        return True
    return batched.failure is not None and _progress(other) >= _progress(batched)


def _progress(run: RunResult) -> tuple[int, bool]:
    """How far a run got. On a tie, convolutions that had a batch axis give the better advice."""
    nodes = run.graph.nodes
    ranks = [
        (int(found[1]), node.outputs)
        for node in nodes
        if (found := re.fullmatch(r"Conv(\d)d", node.type))
    ]
    return len(nodes), all(
        len(outputs[0].shape) == spatial + 2 for spatial, outputs in ranks if outputs
    )


def _alternatives(
    model: nn.Module, inputs: Inputs, graph: Graph, failure: Failure
) -> Iterator[Inputs]:
    specs = inputs.specs
    guessed = {name: spec for name, spec in specs.items() if not spec.fixed}
    if real := {
        n: replace(b, dtype=b.dtype.to_real()) for n, b in guessed.items() if b.dtype.is_complex
    }:
        yield inputs.with_specs(real)
    if symptoms.mentions_dtypes(failure.error):
        if len(guessed) > _FEW_INPUTS and (found := probe_dtypes(model, inputs)):
            yield inputs.with_specs(found)
        wanted = [torch.bool] if symptoms.needs_booleans(failure.error) else [torch.int64]
        wanted += [parse_dtype(o.info.dtype) for o in failure.operands() if o.is_weight][:1]
        for name in inputs_behind(graph, failure):
            for dtype in wanted if name in guessed else ():
                if dtype is not specs[name].dtype:
                    yield inputs.with_specs({name: replace(specs[name], dtype=dtype, fixed=True)})
    if specs and not inputs.batch_was_added:
        batched = {name: replace(spec, shape=(1, *spec.shape)) for name, spec in specs.items()}
        yield replace(inputs.with_specs(batched), batch_was_added=True)


def inputs_behind(graph: Graph, failure: Failure) -> list[str]:
    """The inputs that feed the failing step, nearest first."""
    nodes = {node.name: node for node in graph.nodes}
    reached = list(dict.fromkeys(o.source for o in failure.operands() if o.source in nodes))
    seen = set(reached)
    for name in reached:
        fresh = [source for source in nodes[str(name)].sources if source not in seen]
        seen.update(fresh)
        reached += fresh
    return [str(name) for name in reached if nodes[str(name)].kind == "input"]


def noting(run: RunResult, note: str) -> RunResult:
    return run._replace(graph=replace(run.graph, notes=(*run.graph.notes, note)))


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")[:160]
