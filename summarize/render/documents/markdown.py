"""A Markdown table for READMEs, and the pieces that the reports build their Markdown from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from summarize.render import captions, cells, legend
from summarize.render.alarms import alarms
from summarize.render.formats import draw, fenced
from summarize.render.names import guide, tagged_name
from summarize.render.page import Page, plain
from summarize.render.pictures import mermaid
from summarize.view import View
from summarize.view.rows import Row

# An underscore inside a word is plain text.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.|@")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(view: View, page: Page, *, graph: bool = False, source: bool = False) -> str:
    layers = [_layer(row, page) for row in view.rows]
    facts = captions.totals(view)
    texts = (
        text for name in cells.document_columns(view) for text in cells.column_cells(view, name)
    )
    if marks := legend.legend_text(view, texts):
        facts.append((legend.LABEL, marks))
    facts += [("Note", note) for note in view.graph.note_texts]
    blocks = [
        heading(view.graph.modules[0].type, captions.title_details(view), page),
        *(f"> {escape(alarm, page)}" for alarm in alarms(view.graph)),
        pipe_table(*cells.document_table(view, layers, lambda text: escape(text, page))),
        fact_list(facts, page),
    ]
    if graph:
        blocks.append(f"```mermaid\n{mermaid.render(view, page)}\n```")
    if source:
        blocks.append(fenced(plain(draw(view, "source", page, {})), "source"))
    return "\n\n".join(blocks)


def escape(words: str, page: Page) -> str:
    """Write the words so that Markdown takes none of them for markup or a link."""
    return _MARKUP.sub(r"\\\g<0>", page.text(words)).translate(_ENTITIES)


def heading(name: str, details: Iterable[str], page: Page) -> str:
    return f"**{escape(name, page)}**" + "".join(escape(f" · {text}", page) for text in details)


def fact_list(facts: Iterable[tuple[str, str]], page: Page) -> str:
    return "\n".join(f"- **{label}:** {escape(text, page)}" for label, text in facts)


def table(rows: Sequence[Sequence[str]], page: Page, *, left: int = 1) -> str:
    """A table whose first row is its header. All but the first `left` columns hold figures."""
    escaped = [[escape(cell, page) for cell in row] for row in rows]
    return pipe_table(escaped, [at >= left for at in range(len(rows[0]))])


def pipe_table(rows: Sequence[Sequence[str]], is_number: Sequence[bool]) -> str:
    """Lay out cells that are already escaped. The first row is the header."""
    from tabulate import tabulate  # not at the top, because reports import this file for any format

    header, *body = rows
    sides = ["right" if flag else "left" for flag in is_number]
    alignment = sides if body else None
    return tabulate(body, header, tablefmt="pipe", colalign=alignment, disable_numparse=True)


def _layer(row: Row, page: Page) -> str:
    # Renderers drop leading spaces and join the others, so a blank guide is an entity.
    branches = escape(guide(row, blank="="), page).replace("=", "&ensp;")
    return branches + escape(tagged_name(row), page)
