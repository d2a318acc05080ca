"""The command's jobs: a summary, one for each verb, and the memory of --train and --fit.

Each job returns whether all the checks that were asked for passed.
"""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import summarize
from summarize.api.result import graph_of, with_notes, without_times
from summarize.api.targets import with_a_model
from summarize.cli.arguments import STEP_OPTIONS, VIEW_OPTIONS, given, is_inference
from summarize.cli.budgets import within_budgets
from summarize.cli.checkouts import at_revision, in_subprocess
from summarize.cli.output import say, warnings_as_lines, write_result
from summarize.cli.summaries import TargetSummary, opened, summaries_of
from summarize.cli.variants import Variant, variants
from summarize.loaders.target import Target
from summarize.records.cards import parse_card
from summarize.records.messages import Message
from summarize.records.view_options import ViewOptions
from summarize.render.documents.readme import update_block
from summarize.render.documents.spreadsheet import plain_shapes
from summarize.render.formats import check_format, format_for
from summarize.render.page import Page


def run(arguments: Namespace) -> bool:
    _check_output_options(arguments)
    if arguments.train or arguments.fit:
        return _memory(arguments)
    jobs = {"annotate": _annotate, "check": _check, "compare": _compare, "diff": _diff}
    return jobs.get(arguments.verb, _summary)(arguments)


def _check_output_options(arguments: Namespace) -> None:
    """Raise now for the mistakes that we can see without waiting for torch to load."""
    if arguments.verb != "compare":
        ViewOptions(**given(arguments, *VIEW_OPTIONS))
    if arguments.output:
        format_for(arguments.output, arguments.format)
    elif arguments.format:
        check_format(arguments.format)
    Page.of(arguments.width, arguments.ascii)
    if arguments.update:
        update_block(arguments.update, lambda _: "", arguments.name, check=True)


def _summary(arguments: Namespace) -> bool:
    summary = _summarize_targets(arguments)[0].summary
    shown = summary.view(**given(arguments, *VIEW_OPTIONS))
    if not (arguments.output or arguments.update or arguments.format == "json"):
        # In the terminal the notes name flags. In a file they keep the wording for Python.
        notes = [Message(note.kind, note.on_command()) for note in graph_of(shown).notes]
        shown = with_notes(shown, notes)
    is_current = write_result(shown, arguments)
    return within_budgets(summary, arguments) and is_current


def _annotate(arguments: Namespace) -> bool:
    [(target, variant)] = _to_summarize(arguments)
    options = given(arguments, "mode", "remove")
    options |= {"input_size": arguments.input or None, "axes": variant.axes}
    options["check"] = bool(arguments.check or arguments.diff)
    with opened(arguments, variant, target) as found:
        result = summarize.annotate(with_a_model(found, "annotate"), **options, verbose=False)
    if arguments.diff and result.diff:
        say(result.diff, sys.stdout)
    say(str(result), sys.stderr if arguments.diff else sys.stdout)
    return not (arguments.check and result.stale)


def _check(arguments: Namespace) -> bool:
    [(target, variant)] = _to_summarize(arguments)
    options = given(arguments, "causal", "ignore")
    options |= {"input_size": arguments.input or None, "axes": variant.axes}
    with opened(arguments, variant, target) as found:
        report = summarize.check(with_a_model(found, "check"), **options, verbose=False)
    return write_result(report.on_command(), arguments) and not report.findings


def _diff(arguments: Namespace) -> bool:
    old, new = _summarize_targets(arguments)
    is_current = write_result(summarize.diff(old.summary, new.summary), arguments)
    return within_budgets(new.summary, arguments) and is_current


def _compare(arguments: Namespace) -> bool:
    rows = _summarize_targets(arguments)
    if len(variants(arguments)) > 1:  # a file has no variants, so it gets one row
        files = {row.target: row for row in rows if not row.has_model}
        rows = [row for row in rows if row.has_model or row is files[row.target]]
    # A model goes by its name in the code, if those names tell the targets apart.
    targets = {row.target for row in rows}
    names_differ = len({target.name or target.source for target in targets}) == len(targets)
    named = []
    for row in rows:
        name = row.target.name if names_differ and row.target.name else str(row.target)
        named.append((f"{name} {row.variant.label}".rstrip(), row.summary))
    table = summarize.compare(named, columns=arguments.columns, extra=dict(arguments.extra or ()))
    passed = [write_result(table, arguments)]
    rows_by_name = Counter(name for name, _ in named)
    for name, summary in named:
        if rows_by_name[name] > 1:
            name += f" at {plain_shapes(summary.inputs)}"
        passed.append(within_budgets(summary, arguments, name))
    return all(passed)


def _to_summarize(arguments: Namespace) -> list[tuple[Target, Variant]]:
    """The two sides of a diff, or else each variant of each target."""
    targets, each = [Target.parse(text) for text in arguments.targets], variants(arguments)
    if arguments.verb == "diff":
        return [(targets[0], each[0]), (targets[-1], each[-1])]
    if len(each) > 1:  # a target may have been written once for each value
        targets = list(dict.fromkeys(targets))
    return list(product(targets, each))


def _summarize_targets(arguments: Namespace) -> list[TargetSummary]:
    wanted = _to_summarize(arguments)
    targets = [target for target, _ in wanted]
    # Code from two folders may use the same module names, so each target then gets a process.
    folders = {t.path.parent if t.path else Path.cwd() for t in targets if t.kind == "code"}
    found: list[TargetSummary] = []
    for target, variant in wanted:
        job = partial(summaries_of, arguments, variant)
        if arguments.base and not found:
            found += at_revision(job, target, arguments.base)
        elif target.kind == "code" and len(folders) > 1:
            found += in_subprocess(job, target, Path.cwd())
        else:
            found += job(target)
    needs_model = arguments.input or arguments.axis or arguments.arg or arguments.mode
    needs_model = needs_model or arguments.time
    if needs_model and not any(each.has_model for each in found):
        raise ValueError(f"{targets[0]} holds no model to run; leave out -i, --arg and --mode")
    if arguments.update:  # a time would never be current
        return [each._replace(summary=without_times(each.summary)) for each in found]
    return found


def _memory(arguments: Namespace) -> bool:
    card = None if arguments.gpu is None else parse_card(arguments.gpu)
    budget = arguments.fit if isinstance(arguments.fit, str) else None
    [(target, variant)] = _to_summarize(arguments)
    options = given(arguments, *STEP_OPTIONS, "lora", "quantize")
    options["axes"] = variant.axes
    if is_inference(arguments):
        options["optimizer"] = None
    options["input_size"] = arguments.input or None
    with opened(arguments, variant, target) as found:
        loaded = with_a_model(found, "measure")
        if arguments.train:
            report = summarize.training_memory(loaded, **options, verbose=False)
            tried = [] if arguments.layers else report.try_remedies()  # while the target is open
            report = replace(report, try_remedies=tried.copy, shows_flags=True)
        if arguments.fit:
            if axis := arguments.vary:
                options["axis"] = int(axis) if axis.isdecimal() else axis
            with warnings_as_lines(known=report.notes if arguments.train else ()):
                batch = summarize.max_batch(loaded, budget=budget, **options)
    if not arguments.train:
        say(str(batch), sys.stdout)
        return True
    if arguments.layers and report.summary is None:
        raise ValueError("--layers shows what is saved for backward, and this step saves nothing")
    view = given(arguments, *VIEW_OPTIONS)
    is_current = write_result(
        report.summary.view(**view) if arguments.layers else report, arguments
    )
    if arguments.fit:
        what = f"axis {arguments.vary}" if arguments.vary else "batch"
        where = f"on {card.name}" if card else f"in {arguments.fit}"
        say(f"Largest {what} {where}: {batch}", sys.stdout)
    return within_budgets(report, arguments) and is_current and report.fits is not False
