"""What the command does with its arguments."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import summarize
from summarize.api.result import Summary, graph_of, with_notes
from summarize.cli.arguments import STEP_OPTIONS, VIEW_OPTIONS, given
from summarize.cli.budgets import within_budgets
from summarize.cli.checkouts import apart, at_revision
from summarize.cli.inputs import call_for
from summarize.cli.opening import opened
from summarize.cli.output import deliver, say
from summarize.cli.summaries import Row, rows_of
from summarize.loaders.target import Target
from summarize.records.cards import parse_card
from summarize.records.messages import Message
from summarize.records.units import parse_bytes
from summarize.records.view_options import ViewOptions
from summarize.render.documents.readme import update_block
from summarize.render.documents.spreadsheet import plain_shapes
from summarize.render.formats import check_format, format_for
from summarize.render.page import Page


def run(arguments: Namespace) -> bool:
    """Returns whether every check that was asked for passed."""
    # Mistakes that we can see now should not wait for torch to load.
    ViewOptions(**given(arguments, *VIEW_OPTIONS))
    if arguments.output:
        format_for(arguments.output, arguments.format)
    elif arguments.format:
        check_format(arguments.format)
    Page.of(arguments.width, arguments.ascii)
    if arguments.update:
        update_block(arguments.update, lambda _: "", arguments.name, check=True)
    if arguments.train or arguments.fit:
        return _memory(arguments)

    rows = _rows(arguments)
    result: Any
    if arguments.verb == "compare":
        result = summarize.compare(named := _named(rows))
        has_sizes = len(rows) > len(arguments.targets)
        checked = [(name + f" at {plain_shapes(s.inputs)}" * has_sizes, s) for name, s in named]
    elif arguments.verb == "diff":
        checked = [("", rows[1].summary)]
        result = summarize.diff(rows[0].summary, rows[1].summary)
    else:
        checked = [("", rows[0].summary)]
        result = rows[0].summary.view(**given(arguments, *VIEW_OPTIONS))
        if not (arguments.output or arguments.update or arguments.format == "json"):
            notes = graph_of(result).notes
            result = with_notes(result, [Message(note.kind, note.on_command()) for note in notes])
    passed = [deliver(result, arguments)]
    return all(passed + [within_budgets(summary, arguments, name) for name, summary in checked])


def _rows(arguments: Namespace) -> list[Row]:
    targets, work = list(map(Target.parse, arguments.targets)), partial(rows_of, arguments)
    folders = {t.path.parent if t.path else Path.cwd() for t in targets if t.kind == "code"}
    rows = at_revision(work, targets[0], arguments.base) if arguments.base else []
    for target in targets:
        is_apart = target.kind == "code" and len(folders) > 1
        rows += apart(work, target, Path.cwd()) if is_apart else work(target)
    is_to_run = arguments.input or arguments.axis or arguments.arg or arguments.mode
    if is_to_run and not any(row.is_of_a_model for row in rows):
        raise ValueError(f"{targets[0]} holds no model to run; leave out -i, --arg and --mode")
    return rows


def _named(rows: list[Row]) -> list[tuple[str, Summary]]:
    """By the names in their code, if those tell them apart."""
    targets = {row.target for row in rows}
    is_clear = len({target.name or target.place for target in targets}) == len(targets)
    return [((is_clear and row.target.name) or str(row.target), row.summary) for row in rows]


def _memory(arguments: Namespace) -> bool:
    card = None if arguments.gpu is None else parse_card(arguments.gpu)
    budget = parse_bytes(arguments.fit) if isinstance(arguments.fit, str) else None
    name = Target.parse(arguments.targets[0])
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        target = opened(arguments, name)
        if isinstance(target, Summary):
            raise ValueError(f"--train and --fit need a model, and {name} holds none")
        call = call_for(target, arguments.input, is_resized=bool(arguments.fit))
        stack.enter_context(call.explaining())
        options, notes = call.options | _step_options(arguments), target.notes + call.notes
        if arguments.train:
            report = summarize.training_memory(target.model, **options, verbose=False)
            report = replace(report, notes=notes + report.notes)
        if arguments.fit:
            if axis := arguments.vary:
                options["axis"] = int(axis) if axis.isdecimal() else axis
            batch = summarize.max_batch(target.model, budget=budget, **options)
    if not arguments.train:
        for note in notes:
            say(note, sys.stderr)
        say(str(batch), sys.stdout)
        return True
    passed = [deliver(report, arguments), report.fits is not False]
    if arguments.fit:
        what = f"axis {arguments.vary}" if arguments.vary else "batch"
        where = f"on {card.name}" if card else f"in {arguments.fit}"
        say(f"Largest {what} {where}: {batch}", sys.stdout)
    return within_budgets(report, arguments) and all(passed)


def _step_options(arguments: Namespace) -> dict[str, Any]:
    options = given(arguments, "optimizer", *STEP_OPTIONS)
    if arguments.decode or options.get("optimizer", "").lower() == "none":
        options["optimizer"] = None
    return options | {"axes": dict(arguments.axis)}
