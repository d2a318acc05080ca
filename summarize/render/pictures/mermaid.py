"""A Mermaid flowchart, which GitHub draws."""

from __future__ import annotations

import json
import re
import warnings

from summarize.render import diagram
from summarize.render.page import Page, joined
from summarize.render.palette import COLOURS, family
from summarize.view import View

_SPECIAL = re.compile(
    r"(?!(?<=\w)/\d)[^\w ,.×–·()+…›◇]|(?<![^\W_])_|_(?![^\W_])|(?<=\d)[.)](?= )|^\+"
)
_MOST_EDGES, _MOST_CHARACTERS = 500, 50_000  # beyond either, Mermaid draws only an error


def render(view: View, page: Page, *, direction: str = "TB", title: diagram.Title = None) -> str:
    """Write the chart. Its deepest modules are closed until it is within Mermaid's limits."""
    diagram.check_direction(direction)
    shown, note = view, ""
    while True:
        chart = _chart(shown, page, direction, diagram.title_of(view, title), note)
        edges = len(shown.wires) + len(shown.back_edges)
        if edges <= _MOST_EDGES and len(chart) <= _MOST_CHARACTERS:
            return chart
        limits = f"Mermaid's limits of {_MOST_EDGES} edges and {_MOST_CHARACTERS:,} characters"
        frames = [row for row in shown.rows if row.is_open]
        if not frames:
            advice = f"This chart is beyond {limits}; fold it, or give a focus."
            warnings.warn(advice, stacklevel=1)
            return f"{chart}\n  %% {advice}"
        deepest = max(row.depth for row in frames)
        shown = shown.with_open({row.item for row in frames if row.depth < deepest})
        note = f"Some modules are closed to keep within {limits}."


def _chart(view: View, page: Page, direction: str, title: str, note: str) -> str:
    def label(*lines: str) -> str:
        escaped = [
            _SPECIAL.sub(lambda c: f"#{ord(c[0])};", page.text(line)) for line in lines if line
        ]
        return f'"{"<br>".join(escaped) or " "}"'

    lines = []
    if title:
        lines += ["---", f"title: {json.dumps(page.text(title), ensure_ascii=False)}", "---"]
    lines.append(f"flowchart {direction}")
    if note:
        lines.append(f"  note[{label(note)}]")
    all_words = diagram.box_texts(view)
    families = {}
    for event, index, depth in diagram.nesting(view):
        row, words, indent = view.rows[index], all_words[index], "  " * (depth + 1)
        if event == "open":
            lines.append(f"{indent}subgraph n{index}[{label(words.heading)}]")
        elif event == "close":
            lines += [f"{indent}end", f"{indent}style n{index} fill:#94a3b814,stroke:#94a3b8"]
        else:
            name = family(row.item)
            families[name] = COLOURS[name]
            text = label(words.heading, joined(" · ", words.shape, words.params))
            is_module = row.item.kind in ("layer", "module", "idle", "chain")
            shape = f"[{text}]" if is_module else f"([{text}])"
            lines.append(f"{indent}n{index}{shape}:::{name}_")
    lines += [f"  n{source} --> n{target}" for source, target in view.wires]
    lines += [f"  n{source} -.-> n{target}" for source, target in view.back_edges]
    lines += [
        f"  classDef {name}_ fill:{colour.fill},stroke:{colour.line},color:#0f172a"
        for name, colour in families.items()
    ]
    return "\n".join(lines)
