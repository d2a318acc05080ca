"""Writes what a row is called: its label, type, count of copies and tags, and its sources."""

from __future__ import annotations

import re
from collections import Counter

from summarize.records.paths import UniqueNames, join_path
from summarize.render.page import joined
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
    name = joined(" ", item.label, item.type, copies_text(item.repeat)).strip()
    return f"{name} {tags_text(row)}".rstrip()


def guide(row: Row, gap: str = " ", blank: str = " ") -> str:
    """The lines of the tree to the left of a row, such as `│ ├ `."""
    if row.depth == 1:
        return ""
    above = "".join([(blank if last else "│") + gap for last in row.last[1:-1]])
    return above + ("└ " if row.last[-1] else "├ ")


class Shortener:
    """Shortens labels and types where room is short: in a Llama, `LlamaRMSNorm` is `RMSNorm`."""

    def __init__(self, view: View) -> None:
        # The model's own type, and those inside that hold nearly all of it, as under an adapter.
        item, main_types = view.root, [view.graph.modules[0].type]
        nearly_all = 0.8 * view.root.params
        while heavy := [c for c in item.children if c.is_call and c.params > nearly_all]:
            item = heavy[0]
            main_types.append(item.type)
        # The prefix to drop is the commonest one that a main type starts with too.
        types = {module.type for module in view.graph.modules}
        starts = Counter(kind[: at.start()] for kind in types for at in _WORD_START.finditer(kind))
        candidates = []
        for start, count in starts.items():
            owner = next((kind for kind in main_types if kind.startswith(start)), None)
            if owner is not None and (start == owner or count >= 3):
                candidates.append((count, len(start), start, owner))
        *_, prefix, self._owner = max(candidates, default=(0, 0, "", ""))
        self._prefix = re.compile(rf"\b{re.escape(prefix)}(?=[A-Z])")

    def label(self, item: TreeItem) -> str:
        return _SHORT_OPS.get(item.label, item.label) if item.kind == "op" else item.label

    def type(self, item: TreeItem) -> str:
        return item.type if item.type == self._owner else self._prefix.sub("", item.type)


def is_descriptive(item: TreeItem) -> bool:
    """Whether the label can stand without the type, as `q_proj` can and `layers.0` cannot."""
    return item.kind == "ops" or bool(re.search(r"[^\W\d_]{2}", item.label.rpartition(".")[2]))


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
    return row.item.label.rpartition(" › ")[2]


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
