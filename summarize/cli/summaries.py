"""The summaries of one target."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import summarize
from summarize.api.result import Summary, graph_of, with_notes
from summarize.cli.arguments import Size
from summarize.cli.inputs import alternatives, call_for
from summarize.cli.opening import opened
from summarize.loaders.models.loaded import Built
from summarize.loaders.target import Target
from summarize.records.messages import Message


class Row(NamedTuple):
    """A summary, and whether it was made just now rather than read from a file."""

    target: Target
    summary: Summary
    is_of_a_model: bool


def rows_of(arguments: Namespace, target: Target) -> list[Row]:
    """One, or in a comparison one for each size."""
    with redirect_stdout(sys.stderr):  # whatever the user's own code prints
        built = opened(arguments, target)
        if isinstance(built, Summary):
            return [Row(target, built, False)]
        sizes = arguments.input
        rows = alternatives(built, sizes) if arguments.verb == "compare" else [sizes]
        return [Row(target, _summary(built, some, arguments), True) for some in rows]


def _summary(built: Built, sizes: list[Size], arguments: Namespace) -> Summary:
    mode: Any = arguments.mode or ("eval" if built.is_fresh else "same")
    options = {"axes": dict(arguments.axis), "mode": mode, "tracer": arguments.tracer}
    call = call_for(built, sizes)
    with call.explaining():
        summary = summarize.summary(built.model, **call.options, **options, verbose=False)
    notes = [Message("source", note) for note in built.notes + call.notes]
    return with_notes(summary, [*notes, *graph_of(summary).notes])
