"""Merges minor siblings into one row to save room. They become the merged item's children."""

from __future__ import annotations

import re
from collections.abc import Callable
from math import prod

from summarize.records.paths import is_within
from summarize.view.dataflow import Dataflow
from summarize.view.folding import range_label
from summarize.view.tags import NEVER_RAN, TagKind
from summarize.view.tree_item import ItemKind, TreeItem

_MOST_NAMED = 3
_LONGEST_RUN, _SHORTENED = 12, 8  # a run of more than 12 similar modules is cut to 8 rows


def merge_ops(item: TreeItem, dataflow: Dataflow, fewest: int, negligible_macs: float) -> None:
    """Replace each run of at least `fewest` light ops by a row that counts them, at any level."""
    if item.stop - item.start < fewest:
        return

    def is_light(child: TreeItem) -> bool:
        return _is_light(child, dataflow, negligible_macs)

    children: list[TreeItem] = []
    for run in _runs(item.children, is_light):
        if len(run) > 1 and run[-1].end - run[0].start >= fewest and is_light(run[0]):
            children.append(_counted(run, item, dataflow))
        else:
            children += run
    item.children = children
    for child in children:
        if child.children and child.kind != "ops":
            merge_ops(child, dataflow, fewest, negligible_macs)


def merge_chains(item: TreeItem, dataflow: Dataflow) -> None:
    """Put each layer in one row with the norm, activation and dropout that follow it."""
    chains: list[list[TreeItem]] = []
    for child in item.children:
        if child.children and child.kind != "ops":
            merge_chains(child, dataflow)
        if chains and _continues(chains[-1], child, dataflow):
            chains[-1].append(child)
        else:
            chains.append([child])
    if len(chains) < len(item.children):
        item.children = [_chain(chain, item) if len(chain) > 1 else chain[0] for chain in chains]


def shorten_lists(item: TreeItem) -> None:
    """Shorten long runs of similar modules, and drop weightless modules that never ran."""
    item.children = [c for c in item.children if c.params or NEVER_RAN not in c.tags]
    if len(item.children) > _LONGEST_RUN:
        children = []
        for run in _runs(item.children, lambda c: (c.type, c.outputs) if c.is_call else None):
            is_long = run[0].is_call and len(run) > _LONGEST_RUN
            children += _cut(run, _SHORTENED, item) if is_long else run
        item.children = children
    for child in item.children:
        if child.children and not child.is_merged:
            shorten_lists(child)


def unwrapped(item: TreeItem) -> TreeItem:
    """Return the item without the rows of wrappers, which are modules that call only one child."""
    item.children = [unwrapped(child) if child.children else child for child in item.children]
    is_wrapper = item.kind == "module" and bool(item.path)
    if not (is_wrapper or item.kind == "group") or len(item.children) != 1:
        return item
    (inner,) = item.children
    if inner.kind == "chain" and inner.repeat == 1:
        has_own_type = is_wrapper and not item.is_plain_container
        kind = item.type if has_own_type else _listed(inner.children, types=True)
        item.kind, item.type = "chain", kind
        item.settings, item.children = inner.settings, inner.children
        return item
    is_inside = inner.kind in ("module", "layer", "group") and is_within(inner.path, item.path)
    if not (is_wrapper and is_inside):
        return item
    says_less = inner.is_plain_container and not item.is_plain_container
    if item.repeat == 1 and not (says_less and inner.repeat == 1):
        inner.tags = tuple(dict.fromkeys((*item.tags, *inner.tags)))
        inner.label = f"{item.label}.{inner.label}"
        return inner
    if inner.repeat == 1 and inner.kind == "module":
        item.children = inner.children
        for child in inner.children:
            if child.path != inner.path or (child.kind == "chain" and child.type):
                child.label = f"{inner.label}.{child.label}"
    return item


def shorten_to(item: TreeItem, rows: int) -> None:
    """Shorten the item's list of children to `rows` rows, by cutting its longest runs."""
    runs = _runs(item.children, lambda c: (c.kind if c.is_boundary else None, c.has_steps))
    longest = rows
    while longest > 3 and sum(min(len(run), longest) for run in runs) > rows:
        longest -= 1
    item.children = [child for run in runs for child in _cut(run, longest, item)]


def _cut(run: list[TreeItem], rows: int, holder: TreeItem) -> list[TreeItem]:
    """Shorten a run to `rows` rows: its start, one row that counts its middle, and its end."""
    if len(run) <= rows:
        return run
    tail = max(rows // 4, 1)
    head, middle = run[: rows - tail - 1], run[rows - tail - 1 : -tail]
    first, last = middle[0].label.partition("–")[0], re.sub(r"\d+–(?=\d+$)", "", middle[-1].label)
    count = sum(item.repeat for item in middle)
    more = _merged("more", middle, f"{count:,} more", range_label(first, last), holder)
    return [*head, more, *run[-tail:]]


def _counted(run: list[TreeItem], holder: TreeItem, dataflow: Dataflow) -> TreeItem:
    """Make one item of a run of ops. Its outputs are those read later, the largest first."""
    steps = range(run[0].start, run[-1].end)
    names = list(dict.fromkeys(dataflow.nodes[step].type for step in steps))[:_MOST_NAMED]
    item = _merged("ops", run, f"{len(steps):,} ops", ", ".join(names), holder)
    read = [step for step in steps if max(dataflow.readers[step], default=0) >= steps.stop]
    outputs = [output for step in read for output in dataflow.nodes[step].outputs]
    item.outputs = tuple(sorted(outputs, key=lambda output: -prod(output.shape))) or item.outputs
    return item


def _is_light(item: TreeItem, dataflow: Dataflow, negligible_macs: float) -> bool:
    """Whether the item is only ops with no MACs or weights, or that cheaply prepare a weight."""
    if item.kind == "group" or item.kind == "ops":
        return all(_is_light(child, dataflow, negligible_macs) for child in item.children)
    if item.kind != "op" or item.alarm or not item.exact or not item.outputs:
        return False
    only_prepares_weights = (
        not dataflow.depends_on_input[item.start] and item.macs <= negligible_macs
    )
    return not (item.macs or item.params) or only_prepares_weights


def _continues(chain: list[TreeItem], item: TreeItem, dataflow: Dataflow) -> bool:
    """Whether the item has no MACs, keeps the shape, and is the chain's only reader."""
    before = chain[-1]
    if item.macs or not chain[0].macs or item.start != before.stop:
        return False
    for step in (before, item):
        if step.kind not in ("layer", "op") or step.repeat > 1 or step.alarm or not step.exact:
            return False
        if step.tags and any(tag.kind is not TagKind.CALLS for tag in step.tags):
            return False
    return (
        # A layer without settings is known by its type alone, which an idle dropout is not worth.
        bool(len(chain) > 1 or before.settings or item.params or item.activation_bytes)
        and dataflow.sources[item.start] == (before.start,)
        and dataflow.readers[before.start] == [item.start]
        and item.outputs == before.outputs
    )


def _chain(layers: list[TreeItem], holder: TreeItem) -> TreeItem:
    named = [layer.label for layer in layers if layer.kind == "layer"]
    if any(label.rpartition(".")[2].isdigit() for label in named):
        label, type_text = range_label(named[0], named[-1]), _listed(layers, types=True)
    else:
        label, type_text = _listed(layers, types=False), ""
    chain = _merged("chain", layers, label, type_text, holder)
    chain.settings = layers[0].settings
    return chain


def _listed(layers: list[TreeItem], *, types: bool) -> str:
    """List labels or types, as in `conv › bn › relu › 1 more`."""
    names = [layer.type if types and layer.type else layer.label for layer in layers]
    more = [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
    return " › ".join(names[:_MOST_NAMED] + more)


def _merged(
    kind: ItemKind, members: list[TreeItem], label: str, type_text: str, holder: TreeItem
) -> TreeItem:
    item = TreeItem(kind, label, type_text, holder.path, members[0].start, members[-1].end)
    item.inputs, item.outputs = members[0].inputs, members[-1].outputs
    item.add_children(members)
    return item


def _runs(items: list[TreeItem], key: Callable[[TreeItem], object]) -> list[list[TreeItem]]:
    """Split siblings where the key changes, and where their steps have a gap, as in a loop."""
    runs: list[list[TreeItem]] = []
    previous_key = None
    for item in items:
        item_key = key(item)
        if runs and item_key == previous_key and item.start == runs[-1][-1].end:
            runs[-1].append(item)
        else:
            runs.append([item])
        previous_key = item_key
    return runs
