"""--max-params, --max-macs and --max-memory."""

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
    option: str
    words: str
    value: int | None
    write: Callable[[int], str] = "{:,}".format
    doubt: str = ""


def within_budgets(result: Summary | Footprint, arguments: Namespace, name: str = "") -> bool:
    """Says on stderr by how much each is exceeded, and where a pass is not certain."""
    is_within, prefix = True, f"summarize: {printable(name)}{': ' * bool(name)}"
    for option, words, value, write, doubt in _figures(result):
        limit = getattr(arguments, f"max_{option}")
        if limit is None:
            continue
        if value is None:
            raise ValueError(f"--max-{option} needs a model and the size of its input; give -i")
        said = f"{prefix}{words} {write(value)}{f' ({doubt})' * bool(doubt)}"
        if value > limit:
            is_within = False
            excess = write(value - limit) + f" ({share_text(value - limit, limit)})" * bool(limit)
            say(f"{said}, over --max-{option} {write(limit)} by {excess}", sys.stderr)
        elif doubt:
            say(f"{said}, so --max-{option} may yet be exceeded", sys.stderr)
    has_budget = given(arguments, "max_params", "max_macs", "max_memory")
    if has_budget and (arguments.output or arguments.update) and isinstance(result, Summary):
        for note in graph_of(result).note_texts:  # which a log would lack
            say(prefix + printable(note), sys.stderr)
    return is_within


def _figures(result: Summary | Footprint) -> Iterator[_Figure]:
    if isinstance(result, Footprint):
        taken = result.reserved_bytes or result.peak_bytes
        yield _Figure("memory", "the step takes", taken, bytes_text, "an estimate" * result.rough)
        return
    about = "an estimate" * graph_of(result).guessed
    bound = about or "a lower bound" * (not result.macs_exact)
    yield _Figure("params", "the parameters are", result.params)
    yield _Figure("macs", "the MACs are", result.macs, doubt=bound)
    yield _Figure("memory", "the peak is", result.peak_bytes, bytes_text, about)
