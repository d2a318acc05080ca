"""A table for READMEs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tabulate import tabulate

from summarize.records.units import printable
from summarize.render import captions, cells
from summarize.render.alarms import alarms
from summarize.render.names import guide, tagged_name
from summarize.render.page import Page
from summarize.render.pictures import mermaid
from summarize.view import View
from summarize.view.rows import Row

# An underscore inside a word is plain text.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.|@")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(words: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(words)).translate(_ENTITIES)


def pipe_table(headers: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool]) -> str:
    alignment = ["right" if flag else "left" for flag in right] if rows else None
    return tabulate(rows, headers, tablefmt="pipe", colalign=alignment, disable_numparse=True)


def render(view: View, page: Page, *, graph: bool = False) -> str:
    def words(text: str) -> str:
        return escape(page.text(text))

    names = cells.document_columns(view)
    columns = [[words(text) for text in cells.column_cells(view, name)] for name in names]
    layers = [_layer(row, page) for row in view.rows]
    headers = ["Layer", *(cells.COLUMNS[name].title for name in names)]
    right = [False, *(cells.COLUMNS[name].is_number for name in names)]
    details = "".join(words(f" · {detail}") for detail in captions.title_details(view))
    blocks = [f"**{words(view.graph.modules[0].type)}**{details}"]
    blocks += [f"> {words(alarm)}" for alarm in alarms(view.graph)]
    blocks.append(pipe_table(headers, list(zip(layers, *columns)), right))
    facts = [*captions.totals(view), *(("Note", note) for note in view.graph.note_texts)]
    blocks.append("\n".join(f"- **{label}:** {words(text)}" for label, text in facts))
    if graph:
        blocks.append(f"```mermaid\n{mermaid.render(view, page)}\n```")
    return "\n\n".join(blocks)


def _layer(row: Row, page: Page) -> str:
    # Renderers drop leading spaces and join the others, so a blank guide is an entity.
    branches = escape(page.text(guide(row, blank="="))).replace("=", "&ensp;")
    return branches + escape(page.text(tagged_name(row)))
