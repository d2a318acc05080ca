"""What a row is called: its label, type, count of copies and marks, and the rows that it names."""

from __future__ import annotations

import re
from collections import Counter

from summarize.records.graph import UniqueNames, join_path
from summarize.view import View
from summarize.view.edges import adjacency
from summarize.view.rows import Row
from summarize.view.tags import TagKind
from summarize.view.tree_item import TreeItem

_WORD_START = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SHORT_OPS = {"scaled_dot_product_attention": "attention"}


def type_text(item: TreeItem) -> str:
    return f"{item.type} ×{item.repeat}".lstrip() if item.repeat > 1 else item.type


def name_text(item: TreeItem) -> str:
    return f"{item.label} {type_text(item)}".strip()


def tags_text(row: Row, without: TagKind | None = None) -> str:
    tags = [str(m) for m in (row.item.alarm, *row.tags) if m and m.kind is not without]
    return f"({', '.join(tags)})" if tags else ""


def tagged_name(row: Row) -> str:
    return f"{name_text(row.item)} {tags_text(row)}".rstrip()


def guide(row: Row, gap: str = " ", blank: str = " ") -> str:
    """The tree's branches to the left of a row. Each ends with its last child."""
    above = "".join([(blank if last else "│") + gap for last in row.last[1:-1]])
    return above + ("└ " if row.last[-1] else "├ ") * (row.depth > 1)


class Shortener:
    """Shorter words for where room is short: `RMSNorm` for `LlamaRMSNorm` in a Llama."""

    def __init__(self, view: View) -> None:
        # The model's own type, and those inside that hold nearly all of it, as under an adapter.
        item, spine = view.root, [view.graph.modules[0].type]
        while heavy := [
            c for c in item.children if c.is_call and c.params > 0.8 * view.root.params
        ]:
            item = heavy[0]
            spine.append(item.type)
        types = {module.type for module in view.graph.modules}
        starts = Counter(kind[: at.start()] for kind in types for at in _WORD_START.finditer(kind))
        shared = [
            (count, len(start), start, owner)
            for start, count in starts.items()
            for owner in [kind for kind in spine if kind.startswith(start)][:1]
            if start == owner or count >= 3
        ]
        *_, prefix, self._owner = max(shared, default=(0, 0, "", ""))
        self._prefix = re.compile(rf"\b{re.escape(prefix)}(?=[A-Z])")

    def label(self, item: TreeItem) -> str:
        return _SHORT_OPS.get(item.label, item.label) if item.kind == "op" else item.label

    def type(self, item: TreeItem) -> str:
        return item.type if item.type == self._owner else self._prefix.sub("", item.type)


def is_descriptive(item: TreeItem) -> bool:
    """Whether the label can stand without the type, as `q_proj` can and `layers.0` cannot."""
    return item.kind == "ops" or bool(re.search(r"[^\W\d_]{2}", item.label.rpartition(".")[2]))


def named_reads(view: View, *, back: bool = True) -> dict[int, str]:
    """The sources of each row that have no wire: `◇ rotary_emb`, or `↺ cell` of the turn before."""
    reads: dict[int, list[str]] = {}
    for source, target in view.edges:
        if source in view.named:
            reads.setdefault(target, []).append(f"◇ {source_label(view, source)}")
    for source, target in view.back_edges if back else ():
        reads.setdefault(target, []).append(f"↺ {source_label(view, source)}")
    return {row: " ".join(dict.fromkeys(names)) for row, names in reads.items()}


def source_names(view: View) -> list[str]:
    """For each row, the names of all its sources. `↺` marks one of a loop's turn before."""
    names, earlier = row_names(view), adjacency((t, s) for s, t in view.back_edges)
    return [
        ", ".join(
            [names[s] for s in view.sources_of.get(at, ())]
            + [f"↺ {names[s]}" for s in earlier.get(at, ())]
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
            holder = row
            while holder.parent is not None and (
                holder is row or holder.item.kind in ("group", "loop")
            ):
                holder = view.rows[holder.parent]
            outside = holder is row or holder.item.kind in ("group", "loop")
            wanted = join_path("" if outside else holder.item.path, item.label)
        names.append(taken.take(wanted))
    return names
