"""The checks of --max-params, --max-macs and --max-memory."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import NamedTuple

from summarize.api.result import Summary, graph_of
from summarize.cli.arguments import given
from summarize.cli.output import say
from summarize.records.memory import Footprint
from summarize.records.units import bytes_text, printable, share_text


class _Figure(NamedTuple):
    """A figure that the flag `--max-{option}` limits."""

    option: str
    label: str
    value: int | None
    format: Callable[[int], str] = "{:,}".format
    caveat: str = ""  # why the true figure may be higher


def within_budgets(result: Summary | Footprint, arguments: Namespace, name: str = "") -> bool:
    """Return whether the result meets every budget.

    When a budget is exceeded, a line on stderr says by how much. When it is met by a figure that
    is only an estimate or a lower bound, a line says so.
    """
    prefix = f"summarize: {printable(name)}: " if name else "summarize: "
    is_within = True
    for figure in _figures(result):
        flag, limit = f"--max-{figure.option}", getattr(arguments, f"max_{figure.option}")
        if limit is None:
            continue
        if figure.value is None:
            raise ValueError(f"{flag} needs a model and the size of its input; give -i")
        text = f"{prefix}{figure.label} {figure.format(figure.value)}"
        if figure.caveat:
            text += f" ({figure.caveat})"
        if figure.value > limit:
            is_within = False
            excess = figure.value - limit
            text += f", over {flag} {figure.format(limit)} by {figure.format(excess)}"
            if limit:
                text += f" ({share_text(excess, limit)})"
            say(text, sys.stderr)
        elif figure.caveat:
            say(f"{text}, so {flag} may yet be exceeded", sys.stderr)
    has_budget = given(arguments, "max_params", "max_macs", "max_memory")
    if has_budget and (arguments.output or arguments.update) and isinstance(result, Summary):
        for note in graph_of(result).note_texts:  # the summary went to a file, so a log lacks them
            say(prefix + printable(note), sys.stderr)
    return is_within


def _figures(result: Summary | Footprint) -> Iterator[_Figure]:
    if isinstance(result, Footprint):
        nbytes = result.reserved_bytes or result.peak_bytes
        caveat = "an estimate" if result.rough else ""
        yield _Figure("memory", "the step takes", nbytes, bytes_text, caveat)
        return
    estimate = "an estimate" if graph_of(result).guessed else ""
    lower_bound = "" if result.macs_exact else "a lower bound"
    yield _Figure("params", "the parameters are", result.params)
    yield _Figure("macs", "the MACs are", result.macs, caveat=estimate or lower_bound)
    yield _Figure("memory", "the peak is", result.peak_bytes, bytes_text, estimate)
