"""The source: each function that ran, with what each line made beside it."""

from __future__ import annotations

import keyword
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from summarize.records.graph import Graph
from summarize.records.units import bytes_text, count_text, listing, shapes_text
from summarize.render import captions
from summarize.render.page import Line, Page, cell_width, pad
from summarize.view import View
from summarize.view.source import Listing, Shapes, costs, listings
from summarize.view.statements import Statement

_COSTS_FROM_WIDTH, _COSTS_WIDTH = 120, 21
_MOST_TENSORS, _LINES_BEFORE_AN_ERROR = 4, 12
_FAILS = "fails here"
_TOKEN = re.compile(r"""(#.*)|("[^"]*"|'[^']*')|(\b\d[\w.]*)|(\w+)|(\W)""")
_STYLES = ("dim", "green", "cyan", "", "")  # of the groups above


class _Row(NamedTuple):
    """A line of code, and what stands beside it."""

    number: int
    code: str
    is_dimmed: bool
    shapes: str
    statement: Statement | None  # if this is its last line


def render(view: View, page: Page) -> list[Line]:
    lines = page.paragraph(captions.title(view), "bold")
    found = listings(view.graph, view.options)
    for each in found:
        lines += [[], *listing_lines(view.graph, each, page)]
    if not found:
        lines += [[], *page.paragraph(_why_none(view.graph))]
    if notes := page.notes(view.graph.note_texts):
        lines += [[], *notes]
    return lines


def _why_none(graph: Graph) -> str:
    if graph.snapshots is not None:
        return "There is no source to show: only torch's own code ran."
    if graph.origin == "forward":
        return "There is no source to show: a saved summary does not hold it."
    return "There is no source to show: that takes a summary of a model with an input."


def listing_lines(graph: Graph, found: Listing, page: Page) -> list[Line]:
    """A function below its title. One that has failed is shown up to there."""
    code, paths = found.code, _paths_text(found.modules)
    number = found.function.statements[0].first if found.function else code.co_firstlineno
    place = f"{os.path.basename(code.co_filename)}:{number}  "
    how = "as" if code.co_name == "forward" else "in"
    title = found.title + (f", {how} {paths}" if paths else "")
    lines = page.paragraph(title, "bold", page.text(place), "dim")
    if not found.function:
        return lines + page.paragraph(f"Not shown, as {found.problem}.", "dim", "  ")
    return lines + _aligned(graph, found, list(_rows(found, page)), page)


def _aligned(graph: Graph, found: Listing, rows: list[_Row], page: Page) -> list[Line]:
    """The rows with their shapes in one column, as far as the code leaves room for that."""
    has_costs = page.width >= _COSTS_FROM_WIDTH and not found.failed
    has_costs = has_costs and any(any(costs(graph, found, each)) for each in found.shapes)
    gutter = len(str(rows[-1].number)) + 1
    room = page.width - gutter - 2 - (_COSTS_WIDTH if has_costs else 0)
    widest = min(max(cell_width(row.shapes) for row in rows), room // 3)
    longest = max(cell_width(row.code) for row in rows if row.shapes or row is rows[0])
    column = max(min(longest + 2, room - widest), 0)
    end = min(room, column + max(cell_width(row.shapes) for row in rows))
    lines = []
    for row in rows:
        shapes = page.shorten(row.shapes, room)
        code = _fitted(row, room, room - cell_width(shapes) - 2 if shapes else room, page)
        line: Line = [(f"{row.number:>{gutter}}  ", "dim"), *_highlighted(code, row.is_dimmed)]
        used = cell_width(code)
        start = min(max(column, used + 2), room - cell_width(shapes))
        if shapes and start < used + 2:  # they get a line of their own
            lines.append(line)
            line, used, start = [(" " * (gutter + 2), "")], 0, min(start, column)
        style = "dim" if row.is_dimmed else "yellow"
        line.append((" " * (start - used), ""))
        line.append((pad(shapes, end - start), "bold red" if shapes == _FAILS else style))
        if has_costs and row.statement:
            figures = (
                ("MACs", "Activations") if row is rows[0] else _costs(graph, found, row.statement)
            )
            line.append((f"{figures[0]:>8}{figures[1]:>13}", "dim"))
        lines.append(line)
    return lines


def _fitted(row: _Row, room: int, room_beside_shapes: int, page: Page) -> str:
    """The code, without its comment if that is in the way. Only dimmed code makes way too."""
    code = row.code
    if cell_width(code) > room_beside_shapes:
        code = "".join(token[0] for token in _TOKEN.finditer(code) if not token[1]).rstrip() or code
    return page.shorten(code, room_beside_shapes if row.is_dimmed else room)


def _rows(found: Listing, page: Page) -> Iterator[_Row]:
    assert found.function is not None
    statements, text = found.function.statements, found.function.lines
    head, last = statements[0], found.failed.last if found.failed else statements[-1].last
    indent = len(text[head.first - 1]) - len(text[head.first - 1].lstrip())
    body = statements[1].first if len(statements) > 1 else last + 1
    numbers = [head.first, *range(max(body, head.first + 1), last + 1)]  # without the docstring
    if found.failed:
        numbers[1:] = numbers[1:][-_LINES_BEFORE_AN_ERROR:]
    ending = {each.last: each for each in statements[1:]} | {head.first: head}
    was_dimmed = False
    for number in numbers:
        source = text[number - 1]
        source = source[indent:] if source[:indent].isspace() else source
        if number == head.first < head.last:
            source = f"def {found.code.co_name}(…):"
        if not source.strip():
            continue
        at = found.function.at(number)
        at += number > statements[at].last  # an `else:` or a comment goes with what follows
        is_dimmed = at < len(statements) and statements[at] in found.not_run
        shapes = found.shapes.get(ending[number]) if number in ending else None
        beside = _shapes_text(shapes) if shapes else ""
        if found.failed and number == last:
            beside = _FAILS
        elif is_dimmed and not was_dimmed:
            beside = "did not run"
        was_dimmed = is_dimmed
        code = page.text(source.expandtabs(4).rstrip())
        yield _Row(number, code, is_dimmed, page.text(beside), ending.get(number))


def _shapes_text(shapes: Shapes) -> str:
    text = shapes.text(lambda tensors: shapes_text(tensors, _MOST_TENSORS))
    return f"{text} (varies)" if shapes.varies else text


def _costs(graph: Graph, found: Listing, statement: Statement) -> tuple[str, str]:
    macs, nbytes = costs(graph, found, statement)
    return count_text(macs) if macs else "", bytes_text(nbytes) if nbytes else ""


def _highlighted(code: str, is_dimmed: bool) -> Line:
    if is_dimmed:
        return [(code, "dim")]
    tokens = [(found[0], _STYLES[(found.lastindex or 1) - 1]) for found in _TOKEN.finditer(code)]
    return [(text, "magenta" if keyword.iskeyword(text) else style) for text, style in tokens]


def _paths_text(paths: Sequence[str]) -> str:
    """`blocks.0–11.attn` for paths that differ only in one number, which counts up."""
    groups: list[list[list[str]]] = []
    for parts in (path.split(".") for path in paths if path):
        if groups and _counted_at([*groups[-1], parts]) is not None:
            groups[-1].append(parts)
        else:
            groups.append([parts])
    texts = []
    for group in groups:
        parts, at = list(group[0]), _counted_at(group)
        if at is not None:
            parts[at] += f"–{group[-1][at]}"
        texts.append(".".join(parts))
    return listing(texts, 3, quote="")


def _counted_at(paths: list[list[str]]) -> int | None:
    """The one place at which the paths differ, if their numbers there follow each other."""
    differing = [at for at, parts in enumerate(zip(*paths)) if len(set(parts)) > 1]
    if len(differing) != 1 or len(set(map(len, paths))) > 1:
        return None
    numbers = [parts[differing[0]] for parts in paths]
    start = int(numbers[0]) if numbers[0].isdecimal() else 0
    return differing[0] if numbers == [str(start + n) for n in range(len(paths))] else None
