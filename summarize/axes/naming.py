"""Adds named axes to a graph: every tensor's shape in those names, and formulas for the totals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from torch import nn

from summarize.axes.fitting import Fitter
from summarize.axes.passes import MOST_IN_A_BATCH, ResizedPasses, numbers_in
from summarize.axes.rounding import Rounding
from summarize.axes.sizes import IRREGULAR, ROUNDED, NamedShapes
from summarize.axes.totals import Parts, confirmed_spans, fit_total
from summarize.capture.forward import RunOptions, RunResult
from summarize.capture.inputs import Inputs
from summarize.capture.retries import capture
from summarize.records.formulas import Formula, Piece
from summarize.records.graph import Axis, Graph
from summarize.records.messages import Message, Term

# Sizes to try for an axis that was given none: a batch, a side of an image, a sequence.
_EXAMPLES = ((1, 224, 128), (2, 256, 64), (2, 64, 32), (2, 384, 16), (2, 32, 8), (1, 512, 16_000))
_UNCONFIRMED, _INEXACT = "other sizes did not confirm one", "the figures are not exact"
_FIGURE_NAMES = {"macs": "MACs", "activation_bytes": "activations", "cache_bytes": "the cache"}


def capture_example(
    model: nn.Module, inputs: Inputs, run_options: RunOptions
) -> tuple[RunResult, Inputs]:
    """Run the model at the example's sizes, and return the result and the inputs that it took.

    For axes that were given no size, several are tried until the model takes some.
    """
    run_options = run_options._replace(itemizes=True)
    first_run, first_inputs = capture(model, with_examples(inputs), run_options)
    failure = first_run.failure
    if not failure or failure.is_our_limit or not inputs.open_axes:
        return first_run, first_inputs
    from_error = [(1, n, n) for n in dict.fromkeys(numbers_in(failure)) if n > 1]
    for sizes in chain(_EXAMPLES[1:], from_error[:4]):
        run, mended = capture(model, with_examples(inputs, sizes), run_options)
        if run.failure is None:
            return run, mended
    chosen = {
        name: size for name, size in first_inputs.axes.items() if name in first_inputs.open_axes
    }
    note = Message(
        "sizes_chosen",
        f"We chose the sizes {chosen}, and others fail too. Give some that work with ",
        Term("axes=.", "--axis NAME=SIZE."),
    )
    return first_run.with_note(note), first_inputs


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
    """The example's graph with shapes and formulas in the named axes, from passes at other sizes.

    Raises ValueError if the model takes only one size of an axis.
    """
    passes = ResizedPasses(model, inputs, example)
    passes.run_at_aligned_sizes()
    if len(passes.runs) > 1:
        first_fits = NamedShapes(passes, Fitter(passes.sizes, checks=1))
        passes.run_at_unaligned_sizes(first_fits.aligned_polynomials)
    fitter = Fitter(passes.sizes)
    shapes, rounding = NamedShapes(passes, fitter), Rounding(passes, fitter)
    formulas, missing = _formulas(passes, fitter, rounding, shapes)
    calls = tuple(shapes.calls())
    if not confirmed_spans(passes, rounding, shapes.disagreeing):  # they hold nowhere together
        shapes = NamedShapes(passes, fitter, strict=True)
        calls = tuple(shapes.calls())
    graph = replace(
        example.graph,
        nodes=tuple(shapes.nodes_with_ops()),
        calls=calls,
        axes=tuple(Axis(*named) for named in inputs.axes.items()),
        shapes_hold=confirmed_spans(passes, rounding, shapes.disagreeing),
        formulas=tuple(formulas),
    )
    notes = _notes(graph, shapes.marks, missing)
    return graph.with_notes(*(Message("formula", note) for note in notes))


def _formulas(
    passes: ResizedPasses, fitter: Fitter, rounding: Rounding, shapes: NamedShapes
) -> tuple[list[Formula], dict[str, list[str]]]:
    """The formulas of the totals, and the names of the totals that have none, by the reason."""
    # The example has no polynomial of its own if it was only rounded.
    required = range(1 if ROUNDED in shapes.marks else 0, min(3, len(passes.runs)))
    graph, formulas = passes.runs[0].graph, []
    missing: dict[str, list[str]] = defaultdict(list)
    for figure, name in _FIGURE_NAMES.items():
        if figure == "cache_bytes" and graph.cache_bytes is None:
            continue
        is_exact = graph.macs_exact if figure == "macs" else not graph.guessed
        parts = [_parts_of(figure, run) for run in passes.runs]
        if not is_exact:
            missing[_INEXACT].append(name)
        elif pieces := fit_total(passes, fitter, rounding, parts, shapes.of_node, required):
            formulas.append(Formula(figure, tuple(_widened(p, figure, passes) for p in pieces)))
        else:
            missing[_UNCONFIRMED].append(name)
    return formulas, missing


def _widened(piece: Piece, figure: str, passes: ResizedPasses) -> Piece:
    """Try the least and the largest batch, if the piece lacks them only for their other sizes."""
    if passes.batch is None:
        return piece
    span, sizes = piece.spans[passes.batch], [each.least for each in piece.spans]

    def holds_for(batch: int) -> bool:
        tried, run = passes.run_apart(batch, sizes)
        expected = piece.value_at(dict(zip(passes.names, tried)))
        return run is not None and sum(_parts_of(figure, run).values()) == expected

    wider = span
    if span.multiple == 1 and span.least > 1 and not span.changes_below and holds_for(1):
        wider = replace(wider, least=1)
    if span.most < MOST_IN_A_BATCH and not span.changes_above and holds_for(MOST_IN_A_BATCH):
        wider = replace(wider, most=MOST_IN_A_BATCH - MOST_IN_A_BATCH % span.multiple)
    return replace(piece, spans=tuple(wider if each is span else each for each in piece.spans))


def _parts_of(figure: str, run: RunResult) -> Parts:
    if figure == "macs":
        return run.products
    if figure == "cache_bytes":
        return {("", 0): run.graph.cache_bytes or 0}
    return {(n.name, 0): n.activation_bytes for n in run.graph.nodes if n.activation_bytes}


def _notes(graph: Graph, marks: set[str], missing: dict[str, list[str]]) -> Iterator[str]:
    for reason, names in missing.items():
        yield f"There is no formula for {' or '.join(names)}: {reason}."
    example = {axis.name: axis.size for axis in graph.axes}
    pieces_of = {_FIGURE_NAMES[formula.figure]: formula.pieces for formula in graph.formulas}
    if split := " and ".join(name for name, pieces in pieces_of.items() if len(pieces) > 1):
        yield f"The rule for {split} changes with the size, as at a window's end."
    if uncovered := " and ".join(
        name for name, pieces in pieces_of.items() if not any(p.holds_at(example) for p in pieces)
    ):
        yield f"The formula for {uncovered} does not cover this example, whose figures are exact."
    if ROUNDED in marks:
        yield f"A size with {ROUNDED} was rounded or padded in this example."
    if IRREGULAR in marks:
        yield f"Some sizes follow no formula. Where one is shown, it has a {IRREGULAR}."
