"""`compare`: the totals of several summaries in one table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from summarize.api.result import Summary, graph_of
from summarize.render.documents.spreadsheet import plain_shapes
from summarize.render.reports.comparison import Comparison, Entry


def compare(summaries: Mapping[str, Summary] | Iterable[tuple[str, Summary]]) -> Comparison:
    """One row for each summary, under its name. Give pairs if a name is to appear twice."""
    if isinstance(summaries, Summary) or not isinstance(summaries, Iterable):
        raise TypeError("compare takes a dict of summaries, such as {'small': a, 'large': b}")
    pairs = list(summaries.items() if isinstance(summaries, Mapping) else summaries)
    if not pairs:
        raise ValueError("there is nothing to compare")
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], Summary)):
            raise TypeError(
                "compare takes names with what summary() or load() returns, "
                "such as {'small': summary(model, size)}"
            )
    return Comparison(tuple(_entry(str(name), summary) for name, summary in pairs))


def _entry(name: str, s: Summary) -> Entry:
    graph = graph_of(s)
    return Entry(
        name,
        plain_shapes(s.inputs) if graph.measured else "",
        s.params,
        None if graph.is_only_weights else s.trainable_params,
        s.active_params,
        s.param_bytes,
        s.macs,
        s.activation_bytes,
        s.peak_bytes,
        s.macs_exact,
        graph.guessed,
        graph.note_texts,
    )
