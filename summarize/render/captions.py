"""The words above and below the rows: title, alarms, totals and notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from summarize.records.formulas import piece_text, where
from summarize.records.graph import Graph
from summarize.records.units import bytes_text, count_text, share_text
from summarize.render.alarms import alarms
from summarize.render.legend import legend, legend_lines
from summarize.render.page import Line, Page, joined, plain
from summarize.render.times import time_totals
from summarize.view import View

GUESSED, WHOLE_MODEL = "estimated", "The whole model:"
LABEL_WIDTH = 12
_FIGURES = {"macs": "MACs", "activation_bytes": "Activations", "cache_bytes": "Cache"}


def title_details(view: View) -> list[str]:
    graph = view.graph
    details = []
    if (training := graph.modules[0].training) is not None:
        details.append("train" if training else "eval")
    if dtypes := _weight_dtypes(graph):
        details.append(dtypes)
    if graph.axes:
        details.append(", ".join(f"{axis.name}={axis.size}" for axis in graph.axes))
    if graph.tracer and graph.origin != "scan":
        details.append("traced with " + ("torch.fx" if graph.tracer == "fx" else "hooks"))
    if graph.executed:
        details.append("run for real")
    if graph.guessed:
        details.append(GUESSED)
    if view.options.focus:
        details.append(f"focus on {view.options.focus}")
    return details


def _weight_dtypes(graph: Graph) -> str:
    """The dtypes that hold more than a hundredth of the parameters, the commonest first."""
    counts: Counter[str] = Counter()
    for weight in graph.distinct_weights():
        counts[weight.dtype] += weight.count
    least = counts.total() / 100
    return " and ".join(dtype for dtype, count in counts.most_common(2) if count > least)


def title(view: View) -> str:
    return " · ".join([view.graph.modules[0].type, *title_details(view)])


def total_lines(view: View) -> list[str]:
    """The totals as lines of plain text, such as `Parameters: 1,024`."""
    return [f"{label}: {text}" for label, text in totals(view)]


def totals(view: View) -> list[tuple[str, str]]:
    """The figures of the whole model, each with its label."""
    graph = view.graph
    weights = graph.distinct_weights()
    params = sum(weight.count for weight in weights)
    trainable = sum(weight.count for weight in weights if weight.trainable)
    if not params or graph.is_only_weights:
        state = ""
    elif trainable in (0, params):
        state = ", all trainable" if trainable else ", none trainable"
    else:
        which = "frozen unless marked:" if view.usually_frozen else "of which"
        state = f", {which} {trainable:,} trainable ({share_text(trainable, params)})"
    lines = [("Parameters", f"{params:,}{state}"), *_active(graph)]
    about = "≈" if graph.guessed else ""
    activations = bytes_text(sum(node.activation_bytes for node in graph.nodes))
    if graph.measured:
        macs = sum(node.macs for node in graph.nodes)
        bound = "≥" if graph.has_uncounted_work else about
        lines.append(
            ("Compute", f"{bound}{macs:,} MACs ({bound}{count_text(2 * macs, ' ')} FLOPs)")
        )
        lines.append(("Activations", f"{about}{activations}, the sum of all outputs"))
    if saved := _saved_bytes(graph):
        lines.append(("Saved", f"{bytes_text(saved)}, for the backward pass"))
    held = bytes_text(sum(weight.bytes for weight in weights))
    if buffers := sum(module.buffer_bytes for module in graph.modules):
        held += f", and {bytes_text(buffers)} of buffers"
    lines.append(("Weights", held))
    if graph.cache_bytes is not None:
        lines.append(("Cache", f"{about}{bytes_text(graph.cache_bytes)}, which the model returns"))
    if graph.peak_bytes is not None:
        peak = about + bytes_text(graph.peak_bytes)
        lines.append(("Peak", f"{peak}, the most alive at once at inference, with the weights"))
    return [*lines, *time_totals(graph), *_formulas(graph)]


def _saved_bytes(graph: Graph) -> int:
    if graph.origin == "autograd":
        return sum(node.activation_bytes for node in graph.nodes)
    is_known = graph.calls and graph.calls[0].saved_bytes is not None
    return int(graph.total("saved_bytes")) if is_known else 0


def _active(graph: Graph) -> list[tuple[str, str]]:
    """For a mixture of experts, the line that says how many parameters one token uses."""
    visits_all = all(bank.chosen == bank.count for bank in graph.experts)
    if visits_all or (active := graph.active_params) is None:
        return []
    choices = dict.fromkeys(f"{bank.chosen} of {bank.count}" for bank in graph.experts)
    return [("Active", f"{active:,} for a token, with {' or '.join(choices)} experts")]


def _formulas(graph: Graph) -> list[tuple[str, str]]:
    """The leading terms of each formula, and the sizes beyond which the model changes."""
    lines = []
    for formula in graph.formulas:
        for piece in formula.pieces:
            leading = piece.leading()
            equals = "=" if leading == piece else "≈"
            text = f"{_FIGURES[formula.figure]} {equals} {piece_text(formula.figure, leading)}"
            lines.append(("Formula", joined(", ", text, where(piece.spans, only_changes=True))))
    if limits := where(graph.shapes_hold, only_changes=True):
        lines.append(("Shapes hold", limits))
    return lines


def heading_lines(view: View, page: Page) -> list[Line]:
    """The title and alarms above a drawing in the terminal, and then an empty line."""
    lines = page.paragraph(title(view))
    name = page.text(view.graph.modules[0].type)
    _, (first_line, _) = lines[0]
    if first_line.startswith(name):
        lines[0] = [(name, "bold"), (first_line.removeprefix(name), "dim")]
    for alarm in alarms(view.graph):
        lines += page.paragraph(alarm, "red", "! ", "bold red")
    return [*lines, []]


def closing_lines(
    view: View, page: Page, body: list[Line], notes: Iterable[str] = (), marks: Iterable[str] = ()
) -> list[Line]:
    """The totals, legend and notes below a `body` in the terminal, with the format's own added."""
    lines: list[Line] = [[]]
    if view.options.focus:
        lines += page.paragraph(WHOLE_MODEL, "dim")
    for label, text in totals(view):
        lines += page.paragraph(text, label=label.ljust(LABEL_WIDTH))
    lines += legend_lines(legend(view, page, plain(body), *marks), page, LABEL_WIDTH)
    return lines + page.notes([*view.graph.note_texts, *notes], LABEL_WIDTH)
