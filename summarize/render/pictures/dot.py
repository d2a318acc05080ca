"""Writes Graphviz's DOT language, with a cluster for each open module.

Graphviz steers edges round nodes, but not round the labels of edges and clusters. So all text is
in nodes: a shape is in the box that outputs it, and a cluster's name is in a node of its own.
"""

from __future__ import annotations

from summarize.render import diagram
from summarize.render.alarms import alarms
from summarize.render.page import Page, joined
from summarize.render.palette import COLOURS, family
from summarize.view import View
from summarize.view.edges import Edge, adjacency

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_FONT = 'fontname="Helvetica,Arial,sans-serif"'
_NAME_PLATE = 'shape=plaintext, style="", margin=0.02, width=0, fontsize=9, fontcolor="#475569"'


def render(view: View, page: Page, *, direction: str = "TB", title: diagram.Title = True) -> str:
    def quote(*lines: str) -> str:
        return '"' + "\\n".join(page.text(line).translate(_ESCAPES) for line in lines if line) + '"'

    diagram.check_direction(direction)
    heading = quote(diagram.title_of(view, title), *alarms(view.graph))
    lines = [
        "digraph model {",
        f"  graph [rankdir={direction}, ranksep=0.22, nodesep=0.2, pad=0.15, {_FONT}, fontsize=13,",
        f"    labelloc=t, label={heading}]",
        '  node [shape=box, style="filled,rounded", height=0.24, margin="0.1,0.03", '
        f"{_FONT}, fontsize=10]",
        '  edge [color="#64748b", arrowsize=0.55]',
    ]
    all_words, chains = diagram.box_texts(view), _chain_edges(view)
    for event, index, depth in diagram.nesting(view):
        item, words, indent = view.rows[index].item, all_words[index], "  " * (depth + 1)
        if event == "open":
            border = "dashed," if item.repeat > 1 or item.kind == "loop" else ""
            name = quote(words.heading)
            if direction == "TB" and len(words.heading) > 20:
                name = quote(words.label, words.type, words.remarks)
            lines += [
                f"{indent}subgraph cluster_{index} {{",
                f'{indent}  graph [label="", margin=6, style="{border}rounded,filled", '
                'color="#94a3b8", fillcolor="#94a3b814"]',
                f"{indent}  n{index} [label={name}, {_NAME_PLATE}]",
            ]
        elif event == "close":
            lines.append(f"{indent}}}")
        else:
            colour = COLOURS[family(item)]
            # A shape is written only where it changes, and at an output.
            shapes_in = {all_words[source].shape for source in view.sources_of.get(index, ())}
            shape = words.shape if shapes_in != {words.shape} or item.kind == "output" else ""
            name = f"{words.label} {words.type}".strip()
            text = quote(name, words.remarks, joined(" · ", shape, words.params))
            lines.append(
                f'{indent}n{index} [label={text}, fillcolor="{colour.fill}", color="{colour.line}"]'
            )
    for source, target in view.wires:
        # The weight makes a straight edge matter more to Graphviz than a narrow cluster.
        weight = " [weight=2000]" if (source, target) in chains else ""
        lines.append(f"  n{source} -> n{target}{weight}")
    lines += [f"  n{s} -> n{t} [style=dashed, constraint=false]" for s, t in view.back_edges]
    return "\n".join([*lines, "}"])


def longest_paths(view: View) -> dict[int, int]:
    """For each box that a wire leads to, the most wires on one path to it."""
    lengths: dict[int, int] = {}
    for target, source in sorted((target, source) for source, target in view.wires):
        lengths[target] = max(lengths.get(target, 0), lengths.get(source, 0) + 1)
    return lengths


def _chain_edges(view: View) -> set[Edge]:
    """The edges to keep straight: into each box, the one from the end of the longest path."""
    before = longest_paths(view)
    best_source: dict[int, int] = {}
    for target, sources in sorted(adjacency((t, s) for s, t in view.wires).items()):
        best_source[target] = max(sources, key=lambda source: (before.get(source, 0), -source))
    # Of the boxes that chose one source, that with the longest way to go stays below it.
    after: dict[int, tuple[int, int]] = {}
    for target, source in reversed(best_source.items()):
        after[source] = max(after.get(source, (0, 0)), (after.get(target, (0, 0))[0] + 1, target))
    return {(source, target) for source, (_, target) in after.items()}
