"""The explorer: one self-contained page, or a fragment of a notebook."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cache
from html import escape
from importlib.resources import files

from summarize.records.units import printable
from summarize.render import captions, cells
from summarize.render.alarms import alarms
from summarize.render.explorer.data import page_data
from summarize.render.names import tagged_name
from summarize.render.page import Page
from summarize.view import View

# In the order in which they import each other.
_SCRIPTS = (
    "dom search model wires graph pointers header camera minimap viewport volumes tree details "
    "theme main"
).split()


def render(view: View, page: Page, *, inline: bool = False, source: bool = False) -> str:
    record = page_data(view.with_all_layers(), page, source=source)
    data = json.dumps(record, separators=(",", ":"), ensure_ascii=False)
    attribute = escape(data, quote=False).replace("'", "&#39;")
    fragment = (
        '<div class="summarize-explorer" '
        f"data-model='{attribute}'{'' if inline else ' data-page'}>\n"
        f"{_static_table(view, source)}\n</div>\n<script>{_script()}</script>"
    )
    if inline:
        return fragment
    head = {"title": _text(captions.title(view)), "explorer": fragment}
    return re.sub(
        r"\{(title|explorer)\}", lambda found: head[found[1]], _asset("page.html")
    ).rstrip()


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


@cache
def _script() -> str:
    """The JavaScript files in one function, so that a page can hold several and leaks no name."""
    joined = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    body = re.sub(r"^import .*\n|^export ", "", joined, flags=re.MULTILINE)
    return f"(() => {{\n{body}\nmountAll({json.dumps(_asset('explorer.css'))});\n}})();"


def _text(words: str) -> str:
    return escape(printable(words))


def _static_table(view: View, source: bool) -> str:
    """A plain table for viewers that strip scripts. If the script runs, the explorer hides it."""
    layers = ["&emsp;" * (row.depth - 1) + _text(tagged_name(row)) for row in view.rows]
    (titles, *rows), is_number = cells.document_table(view, layers, _text)
    sides = ["right" if flag else "left" for flag in is_number]

    def line(tag: str, texts: Sequence[str]) -> str:
        inner = "".join(
            f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in zip(sides, texts)
        )
        return f"<tr>{inner}</tr>"

    header, body = line("th", titles), "\n".join(line("td", texts) for texts in rows)
    sentences = alarms(view.graph, source=source)
    if view.options.focus:
        sentences.append(captions.WHOLE_MODEL)
    sentences += [*captions.total_lines(view), *view.graph.note_texts]
    return (
        f"<p><b>{_text(captions.title(view))}</b></p>\n<table>\n{header}\n{body}\n</table>\n"
        f"<p>{'<br>'.join(map(_text, sentences))}</p>"
    )
