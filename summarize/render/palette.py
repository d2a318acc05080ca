"""The colour of each kind of layer, in the terminal and in pictures."""

from __future__ import annotations

from typing import NamedTuple

from summarize.records.families import family_of
from summarize.view.tree_item import TreeItem


class Colour(NamedTuple):
    terminal: str
    fill: str
    line: str


COLOURS = {
    "convolution": Colour("blue", "#dbeafe", "#3b82f6"),
    "linear": Colour("magenta", "#ede9fe", "#8b5cf6"),
    "attention": Colour("red", "#ffe4e6", "#f43f5e"),
    "norm": Colour("yellow", "#fef9c3", "#ca8a04"),
    "activation": Colour("green", "#dcfce7", "#22c55e"),
    "resize": Colour("cyan", "#cffafe", "#06b6d4"),
    "embedding": Colour("bright_magenta", "#ffedd5", "#f97316"),
    "block": Colour("", "#e2e8f0", "#64748b"),
    "op": Colour("italic", "#ffffff", "#94a3b8"),
    "boundary": Colour("dim", "#f8fafc", "#334155"),
    "alarm": Colour("bold red", "#fecaca", "#dc2626"),
}


def family(item: TreeItem) -> str:
    """The item's key in `COLOURS`."""
    if item.alarm:
        return "alarm"
    if item.is_boundary:
        return "boundary"
    if item.kind == "chain":
        return family(item.children[0])
    if item.kind == "ops":
        return "op"
    if item.kind == "op":
        return family_of(item.label, "op") if item.macs else "op"
    return "block" if item.kind in ("group", "more") else family_of(item.type)
