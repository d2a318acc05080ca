"""Writes what a row is called: its label, type, count of copies and tags, and its sources."""

from __future__ import annotations

import re
from collections import Counter

from summarize.records.paths import UniqueNames, join_path
from summarize.render.page import joined
from summarize.render.settings import defining_settings
from summarize.view import View
from summarize.view.rows import Row
from summarize.view.tags import TagKind
from summarize.view.tree_item import TreeItem

_WORD_START = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SHORT_OPS = {"scaled_dot_product_attention": "attention"}


def copies_text(copies: int) -> str:
    return f"×{copies}" if copies > 1 else ""


def tags_text(row: Row, without: TagKind | None = None) -> str:
    tags = [str(m) for m in (row.item.alarm, *row.tags) if m and m.kind is not without]
    return f"({', '.join(tags)})" if tags else ""


def tagged_name(row: Row) -> str:
    """The row's full name, such as `layers.0–11 Block ×12 (frozen)`."""
    item = row.item
    name = joined(
        type_separator(item), *with_settings(item.label, item.type, defining_settings(row))
    )
    return joined(" ", name.strip(), copies_text(item.repeat), tags_text(row))


def with_settings(label: str, type_text: str, settings: str) -> tuple[str, str]:
    """Add the settings to the type, or else to the label: `conv 3×3 › bn`, in a chain."""
    first, arrow, others = (type_text or label).partition(" › ")
    text = joined(" ", first, settings) + arrow + others
    return (label, text) if type_text else (text, "")


def type_separator(item: TreeItem) -> str:
    """What stands between label and type. A count has examples for a type: `9 ops: mul, add`."""
    return ": " if item.kind in ("ops", "more", "rest") else " "


def short_label(item: TreeItem) -> str:
    return _SHORT_OPS.get(item.label, item.label) if item.kind == "op" else item.label


def guide(row: Row, gap: str = " ", blank: str = " ") -> str:
    """The lines of the tree to the left of a row, such as `│ ├ `."""
    if row.depth == 1:
        return ""
    above = "".join([(blank if last else "│") + gap for last in row.last[1:-1]])
    return above + ("└ " if row.last[-1] else "├ ")


class TypeShortener:
    """Writes `~` for the model's name at the start of a type: `LlamaRMSNorm` is `~RMSNorm`."""

    def __init__(self, view: View) -> None:
        # The model's own type, and those inside that hold nearly all of it, as under an adapter.
        item, main_types = view.root, [view.graph.modules[0].type]
        nearly_all = 0.8 * view.root.params
        while heavy := [c for c in item.children if c.is_call and c.params > nearly_all]:
            item = heavy[0]
            main_types.append(item.type)
        # Of the prefixes that a main type has too, we take the one that saves the most.
        self._types = types = dict.fromkeys(module.type for module in view.graph.modules)
        starts = Counter(kind[: at.start()] for kind in types for at in _WORD_START.finditer(kind))
        candidates = [
            (count * (len(start) - 1), start)
            for start, count in starts.items()
            if start in main_types or (count >= 3 and any(t.startswith(start) for t in main_types))
        ]
        _, prefix = max(candidates, default=(0, ""))
        self._pattern = re.compile(rf"\b{re.escape(prefix)}(?=[A-Z])") if len(prefix) > 2 else None

    def shorten(self, type_text: str) -> str:
        return self._pattern.sub("~", type_text) if self._pattern else type_text

    def example_in(self, drawn: str) -> str:
        """For the legend: a shortened type that was drawn, and what it stands for."""
        words = set(re.findall(r"~\w+", drawn))
        pairs = ((self.shorten(kind), kind) for kind in self._types)
        return next((f"{short}: {kind}" for short, kind in pairs if short in words), "")


def is_descriptive(item: TreeItem) -> bool:
    """Whether the label can stand without the type, as `q_proj` can and `layers.0` cannot."""
    return item.kind in ("ops", "rest") or bool(
        re.search(r"[^\W\d_]{2}", item.label.rpartition(".")[2])
    )


def named_reads(view: View, *, back: bool = True) -> dict[int, str]:
    """For each row, the sources that it names because no wire is drawn from them.

    `◇ rotary_emb` is one that many rows read. With `back`, `↺ cell` is one of the previous turn.
    """
    reads: dict[int, list[str]] = {}
    for source, target in view.edges:
        if source in view.named:
            reads.setdefault(target, []).append(f"◇ {source_label(view, source)}")
    if back:
        for source, target in view.back_edges:
            reads.setdefault(target, []).append(f"↺ {source_label(view, source)}")
    return {row: " ".join(dict.fromkeys(names)) for row, names in reads.items()}


def source_names(view: View) -> list[str]:
    """For each row, the names of all its sources. `↺` marks one in a loop's previous turn."""
    names = row_names(view)
    return [
        ", ".join(
            [names[s] for s in view.sources_of.get(at, ())]
            + [f"↺ {names[s]}" for s in view.back_sources_of.get(at, ())]
        )
        for at in range(len(names))
    ]


def source_label(view: View, index: int) -> str:
    """The label of a row, or of the outermost open module whose result it gives."""
    row = view.rows[index]
    while row.parent is not None:
        outer = view.rows[row.parent]
        if not outer.item.is_call or outer.item.stop != row.item.end:
            break
        row = outer
    is_named_by_its_layers = row.item.kind == "chain" and not row.item.type
    return row.item.children[-1].label if is_named_by_its_layers else row.item.label


def row_names(view: View) -> list[str]:
    """A unique dotted name for each row."""
    names, taken = [], UniqueNames()
    for row in view.rows:
        item = row.item
        if item.node is not None and item.repeat == 1:
            wanted = item.node.name
        elif item.repeat == 1 and item.kind in ("module", "idle"):
            wanted = item.path or item.label
        else:
            parent = row.parent
            while parent is not None and view.rows[parent].item.kind in ("group", "loop"):
                parent = view.rows[parent].parent
            wanted = join_path("" if parent is None else view.rows[parent].item.path, item.label)
        names.append(taken.take(wanted))
    return names
