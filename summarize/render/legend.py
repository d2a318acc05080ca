"""The legend: a few words on each mark that a drawing has."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice

from summarize.records.units import listing
from summarize.render.cells import MOST_SHAPES
from summarize.render.names import source_label, tagged_name
from summarize.render.page import Line, Page, cell_width
from summarize.render.settings import defining_settings
from summarize.view import View
from summarize.view.tags import TagKind

LABEL = "Legend"
_SEPARATOR = " · "


def legend(view: View, page: Page, drawn: str, *more: str) -> list[str]:
    """An entry for each kind of mark in the text `drawn`, with its first example."""
    entries: list[str] = []
    for marks in _marks(view):
        seen = (f"{mark.strip()}: {words}" for mark, words in marks if page.text(mark) in drawn)
        entries += islice(seen, 1)
    entries += more
    pieces = [piece for formula in view.graph.formulas for piece in formula.pieces]
    if any(piece.leading() != piece for piece in pieces):
        entries.append("≈ in a formula: its leading terms; `formulas` has all")
    if any(span.has_changes for piece in pieces for span in piece.spans):
        entries.append("from, up to: the last size tried before the model changed")
    if hidden := listing(view.hidden_types, 3, quote=""):
        entries.append(f"left out, as they return their input: {hidden}")
    return entries


def legend_text(view: View, cells: Iterable[str]) -> str:
    """The legend of a document's table, which has each row's whole name and these cells."""
    drawn = " ".join([*map(tagged_name, view.rows), *cells, ""])
    return _SEPARATOR.join(legend(view, Page(width=0), drawn))  # it is not wrapped here


def legend_lines(entries: list[str], page: Page, indent: int) -> list[Line]:
    """The entries in as few lines as the page allows, each entry on one line if it can be."""
    texts: list[str] = []
    for entry in entries:
        together = _SEPARATOR.join([*texts[-1:], entry])
        if texts and cell_width(page.text(together)) <= page.width - indent:
            texts[-1] = together
        else:
            texts.append(entry)
    labels = [LABEL, *[""] * len(texts)]
    return [
        line
        for label, text in zip(labels, texts)
        for line in page.paragraph(text, "dim", label.ljust(indent), "dim")
    ]


def _marks(view: View) -> list[list[tuple[str, str]]]:
    """For each kind of mark, the texts that the view may be drawn with, and what they mean."""
    rows, is_bound = view.rows, not view.root.exact
    copies = [row.item.repeat for row in rows if row.item.repeat > 1]
    calls = [tag for row in rows for tag in row.tags if tag.kind is TagKind.CALLS]
    settings = " ".join(defining_settings(row, brief=True) for row in rows)
    counts = [len(tensors) for row in rows for tensors in (row.item.outputs, row.item.inputs)]
    unlisted = [count - most for count in counts for most in (1, MOST_SHAPES) if count > most]
    named = [source_label(view, source) for source in sorted(view.named)]
    earlier = [source_label(view, source) for source, _ in view.back_edges]
    return [
        [(f" ×{n}", f"{n} copies, figures are for one") for n in copies],
        [(str(tag), "each has its own row") for tag in calls],
        [(" › ", "followed by") for row in rows if row.item.kind == "chain"],
        [(f" /{n}", f"stride {n}") for n in re.findall(r" /(\S+)", settings)],
        [(f" d{n} ", f"dilation {n}") for n in re.findall(r" d(\d\S*)", settings)],
        [(f" g{n} ", f"{n} groups") for n in re.findall(r" g(\d+)", settings)],
        [(" dw ", "depthwise")] if " dw" in settings else [],
        [(f" +{n}", f"{n} more {'tensor' if n == 1 else 'tensors'}") for n in unlisted],
        [(f"◇ {name}", "reads it, with no line drawn") for name in named],
        [(f"↺ {name}", "reads it from the loop's turn before") for name in earlier],
        [(" ≥", "at least")] if is_bound else [],
        [(" ?", "unknown")] if is_bound else [],
        [(" ≈", "estimated")] if view.graph.guessed else [],
    ]
