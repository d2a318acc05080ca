"""`compare`: the totals of several summaries in one table."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import fields
from decimal import Decimal
from typing import Any

from summarize.api.result import Summary, graph_of
from summarize.api.several import summaries_of
from summarize.api.summary import InputSize
from summarize.api.targets import Model
from summarize.records.units import listing
from summarize.records.view_options import column_names
from summarize.render.documents.spreadsheet import plain_shapes
from summarize.render.reports.comparison import COLUMNS, Comparison, Entry, Value


def compare(
    summaries: Mapping[str, Summary | Model] | Iterable[tuple[str, Summary | Model] | Model],
    input_size: InputSize | None = None,
    *,
    columns: Iterable[str] | str | None = None,
    extra: Mapping[str, Mapping[str, object] | Iterable[object]] | None = None,
    **options: Any,
) -> Comparison:
    """One row for each summary, model or target. `input_size` and the options go to `summary`.

    A dict gives the rows their names, and so do pairs, in which a name may appear twice. In a plain
    list, a target goes by its text and a model by its class.

    `columns` chooses from input, params, trainable, active, macs, flops, time, backward, weights,
    activations and peak. `extra` adds columns of your own, which `columns` may place by their
    titles: `{"Top-1": [76.1, 80.4]}`, or with the values in a dict by the rows' names.
    """
    is_one = isinstance(summaries, (Summary, str)) or callable(summaries)
    if is_one or not isinstance(summaries, Iterable):
        raise TypeError("compare takes a list or a dict, such as {'small': a, 'large': b}")
    items = list(summaries.items() if isinstance(summaries, Mapping) else summaries)
    if not items:
        raise ValueError("there is nothing to compare")
    names, models = zip(*map(_named, items))
    if extra is not None and not hasattr(extra, "items"):
        raise TypeError(f"extra takes a dict such as {{'Top-1': [76.1, 80.4]}}, not {extra!r}")
    given_columns = () if extra is None else extra.items()
    own = {str(title): _values(title, given, names) for title, given in given_columns}
    titles = None if columns is None else _titles(columns, own)
    found = summaries_of(models, {"input_size": input_size, **options})
    return Comparison(tuple(map(_entry, names, found)), titles, tuple(own.items()))


def _titles(columns: Iterable[str] | str, own: Collection[str]) -> tuple[str, ...]:
    """The titles of the columns with these names. `own` are the titles of the user's columns."""
    known = COLUMNS | {"model": "Model"} | {title.lower(): title for title in own}
    names = column_names(columns, ["params", "flops"])
    try:
        return tuple(known[str(name).lower()] for name in names)
    except KeyError as error:
        choices = ", ".join([*COLUMNS, *own])
        raise ValueError(f"unknown column {error}; choose from {choices}") from None


def _values(title: str, given: object, names: tuple[str, ...]) -> tuple[Value, ...]:
    """A user's column, with one plain value for each row."""
    if str(title).lower() in {*COLUMNS, *(field.name for field in fields(Entry))}:
        raise ValueError(f"there is a column {title!r} already; give yours another title")
    if hasattr(given, "items"):  # a dict, or a Series of pandas
        by_name = dict(given.items())
        if unknown := [name for name in by_name if name not in names]:
            rows = listing(names, 8)
            raise ValueError(f"{title!r} has a value for {unknown[0]!r}, but the rows are {rows}")
        given = [by_name.get(name) for name in names]
    if isinstance(given, (str, Set)) or not isinstance(given, Iterable):
        raise TypeError(f"{title!r} needs a list of values, or a dict by the rows' names")
    values = [each.item() if hasattr(each, "item") else each for each in given]  # as of a tensor
    if len(values) != len(names):
        raise ValueError(f"{title!r} needs one value a row: {len(names)}, and not {len(values)}")
    return tuple(x if x is None or type(x) in (int, float, Decimal) else str(x) for x in values)


def _named(item: Any) -> tuple[str, Any]:
    if isinstance(item, tuple) and len(item) == 2:
        return str(item[0]), item[1]
    if isinstance(item, Summary):
        return graph_of(item).modules[0].type, item
    if isinstance(item, (str, os.PathLike)):
        return os.fspath(item), item
    return getattr(item, "__name__", type(item).__name__), item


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
        {True: "train", False: "eval", None: None}[graph.modules[0].training],
        graph.timing,
        graph.has_uncounted_work,
    )
