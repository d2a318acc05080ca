"""A summary's records with named axes: every tensor's sizes in those names, and the formulas."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

from torch import nn

from summarize.axes.fitting import Fitter
from summarize.axes.passes import Probes, numbers_in
from summarize.axes.sizes import IRREGULAR, ROUNDED, Sizes
from summarize.axes.totals import Parts, Totals
from summarize.capture.forward import RunOptions, RunResult
from summarize.capture.inputs import Inputs
from summarize.capture.retries import capture
from summarize.records.formulas import Formula
from summarize.records.graph import Axis, Graph
from summarize.records.messages import Message, Term

# Sizes to try for an axis that was given none: a batch, a side of an image, a sequence.
_EXAMPLES = ((1, 224, 128), (2, 256, 64), (2, 64, 32), (2, 384, 16), (2, 32, 8), (1, 512, 16_000))
_UNCONFIRMED, _INEXACT = "other sizes did not confirm one", "the figures are not exact"
_FIGURES: dict[str, tuple[str, Callable[[RunResult], Parts]]] = {
    "macs": ("MACs", lambda run: run.products),
    "activation_bytes": (
        "activations",
        lambda o: {(n.name, 0): n.activation_bytes for n in o.graph.nodes if n.activation_bytes},
    ),
    "cache_bytes": ("the cache", lambda run: {("", 0): run.graph.cache_bytes or 0}),
}


def capture_example(
    model: nn.Module, inputs: Inputs, run_options: RunOptions
) -> tuple[RunResult, Inputs]:
    """The pass at the example sizes. For axes that were given none, it finds some that work."""
    run_options = run_options._replace(itemizes=True)
    first = run, mended = capture(model, with_examples(inputs), run_options)
    if run.failure and not run.failure.is_our_limit and inputs.open_axes:
        named = [(1, n, n) for n in dict.fromkeys(numbers_in(run.failure)) if n > 1]
        for sizes in chain(_EXAMPLES[1:], named[:4]):
            run, mended = capture(model, with_examples(inputs, sizes), run_options)
            if run.failure is None:
                return run, mended
        return _saying_what_was_chosen(*first), first[1]
    return first


def _saying_what_was_chosen(run: RunResult, inputs: Inputs) -> RunResult:
    chosen = {name: size for name, size in inputs.axes.items() if name in inputs.open_axes}
    note = Message(
        "sizes_chosen",
        f"We chose the sizes {chosen}, and others fail too. Give some that work with ",
        Term("axes=.", "--axis NAME=SIZE."),
    )
    return run.with_note(note)


def with_examples(inputs: Inputs, sizes: tuple[int, int, int] = _EXAMPLES[0]) -> Inputs:
    """The inputs with a size for each axis that was given none."""
    batch, side, length = sizes
    chosen: dict[str, int] = {}
    for spec in inputs.specs.values():
        size = side if len(spec.shape) > 3 else length
        for name in inputs.open_axes.intersection(spec.axes):
            chosen.setdefault(name, batch if name == inputs.batch_axis else size)
    return inputs.resized(chosen)


def with_named_axes(model: nn.Module, inputs: Inputs, example: RunResult) -> Graph:
    """Raises ValueError if the model fixes an axis."""
    probes = Probes(model, inputs, example)
    probes.make_round_ones()
    if len(probes.points) > 1:
        probes.make_odd_ones(list(_sizes(probes, Fitter(probes.points, checks=1)).polynomials))
    fitter = Fitter(probes.points)
    sizes = _sizes(probes, fitter)
    refused = [
        point for point, failure in probes.failed.items() if failure and not failure.is_our_limit
    ]
    totals = Totals(fitter, probes.names, refused, sizes.of_node)
    # The example has no rule of its own if it was only rounded.
    anchors = range(ROUNDED in sizes.marks, min(3, len(probes.points)))
    graph, formulas = example.graph, []
    missing: dict[str, list[str]] = defaultdict(list)
    for figure, (words, parts_of) in _FIGURES.items():
        if figure != "cache_bytes" or graph.cache_bytes is not None:
            is_sure = graph.macs_exact if figure == "macs" else not graph.guessed
            if pieces := is_sure and totals.pieces(list(map(parts_of, probes.runs)), anchors):
                formulas.append(Formula(figure, tuple(pieces)))
            else:
                missing[_UNCONFIRMED if is_sure else _INEXACT].append(words)
    calls = tuple(sizes.calls())
    if totals.spans_without(sizes.refuted) is None:  # the sizes' rules hold nowhere together
        sizes = _sizes(probes, fitter, strict=True)
        calls = tuple(sizes.calls())
    graph = replace(
        graph,
        nodes=sizes.nodes,
        calls=calls,
        axes=tuple(Axis(*named) for named in inputs.axes.items()),
        shapes_hold=totals.spans_without(sizes.refuted) or (),
        formulas=tuple(formulas),
    )
    notes = _notes(graph, sizes.marks, missing)
    return graph.with_notes(*(Message("formula", note) for note in notes))


def _sizes(probes: Probes, fitter: Fitter, *, strict: bool = False) -> Sizes:
    graphs = [run.graph for run in probes.runs]
    return Sizes(graphs, fitter, probes.names, probes.batch, strict=strict)


def _notes(graph: Graph, marks: set[str], missing: dict[str, list[str]]) -> Iterator[str]:
    for reason, figures in missing.items():
        yield f"There is no formula for {' or '.join(figures)}: {reason}."
    example = {axis.name: axis.size for axis in graph.axes}
    if split := [_FIGURES[f.figure][0] for f in graph.formulas if len(f.pieces) > 1]:
        yield f"The rule for {' and '.join(split)} changes with the size, as at a window's end."
    beside = [f.figure for f in graph.formulas if not any(p.holds_at(example) for p in f.pieces)]
    if beside:
        names = " and ".join(_FIGURES[figure][0] for figure in beside)
        yield f"The formula for {names} does not cover this example, whose figures are exact."
    if ROUNDED in marks:
        yield f"A size with {ROUNDED} was rounded or padded in this example."
    if IRREGULAR in marks:
        yield f"Some sizes follow no formula. They are this example's, and have a {IRREGULAR}."
