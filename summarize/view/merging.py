"""Neighbours that say little apart share a row. The merged item has them as its children."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby
from math import prod

from summarize.records.graph import is_within
from summarize.view.dataflow import Flow
from summarize.view.folding import span
from summarize.view.tags import NEVER_RAN, Oddity
from summarize.view.tree_item import Item, ItemKind

_MOST_NAMED = 3
_LONGEST_RUN, _SHORTENED = 12, 8


def merge_ops(item: Item, flow: Flow, fewest: int, negligible_macs: float) -> None:
    """Count each run of at least `fewest` light ops in one row, here and below."""
    if item.stop - item.start < fewest:
        return
    children: list[Item] = []
    for is_light, group in groupby(item.children, lambda c: _is_light(c, flow, negligible_macs)):
        for run in _unbroken(list(group)) if is_light else [list(group)]:
            is_long = is_light and len(run) > 1 and run[-1].end - run[0].start >= fewest
            children += [_counted(run, item, flow)] if is_long else run
    item.children = children
    for child in children:
        if child.children and child.kind != "ops":
            merge_ops(child, flow, fewest, negligible_macs)


def merge_chains(item: Item, flow: Flow) -> None:
    """Put each layer in one row with the norm, activation and dropout that follow it."""
    chains: list[list[Item]] = []
    for child in item.children:
        if child.children and child.kind != "ops":
            merge_chains(child, flow)
        if chains and _continues(chains[-1], child, flow):
            chains[-1].append(child)
        else:
            chains.append([child])
    if len(chains) < len(item.children):
        item.children = [_chain(chain, item) if chain[1:] else chain[0] for chain in chains]


def shorten_lists(item: Item) -> None:
    """Count the middle of long runs of like blocks, and drop weightless modules that never ran."""
    item.children = [c for c in item.children if c.params or NEVER_RAN not in c.marks]
    if len(item.children) > _LONGEST_RUN:
        groups = groupby(item.children, lambda c: c.is_call and (c.type, c.outputs))
        runs = [run for _, group in groups for run in _unbroken(list(group))]
        runs = [
            _cut(run, _SHORTENED, item) if run[0].is_call and len(run) > _LONGEST_RUN else run
            for run in runs
        ]
        item.children = [child for run in runs for child in run]
    for child in item.children:
        if child.children and not child.is_merged:
            shorten_lists(child)


def unwrapped(item: Item) -> Item:
    """The item with no row for any wrapper, here or below, that only calls one child."""
    item.children = [unwrapped(child) if child.children else child for child in item.children]
    if item.kind != "module" or not item.path or len(item.children) != 1:
        return item
    (inner,) = item.children
    if inner.kind == "chain":
        kind = _listed(inner.children, types=True) if item.is_plain_container else item.type
        item.kind, item.type = "chain", kind
        item.settings, item.children = inner.settings, inner.children
        return item
    if inner.kind not in ("module", "layer", "group") or not is_within(inner.path, item.path):
        return item
    says_less = inner.is_plain_container and not item.is_plain_container
    if item.repeat == 1 and not (says_less and inner.repeat == 1):
        inner.marks = tuple(dict.fromkeys((*item.marks, *inner.marks)))
        inner.label = f"{item.label}.{inner.label}"
        return inner
    if inner.repeat == 1 and inner.kind == "module":
        item.children = inner.children
        for part in inner.children:
            if part.path != inner.path:
                part.label = f"{inner.label}.{part.label}"
    return item


def elide(item: Item, rows: int) -> None:
    """Bring a list that is longer than a screen down to so many rows. Long runs give most."""
    groups = groupby(item.children, lambda c: (c.kind in ("input", "output") and c.kind, c.in_flow))
    runs = [run for _, group in groups for run in _unbroken(list(group))]
    longest = rows
    while longest > 3 and sum(min(len(run), longest) for run in runs) > rows:
        longest -= 1
    item.children = [child for run in runs for child in _cut(run, longest, item)]


def _cut(run: list[Item], rows: int, holder: Item) -> list[Item]:
    """The run in so many rows: its start, a row that counts its middle, and its end."""
    if len(run) <= rows:
        return run
    tail = max(rows // 4, 1)
    head, middle = run[: rows - tail - 1], run[rows - tail - 1 : -tail]
    first, last = middle[0].label.partition("–")[0], re.sub(r"\d+–(?=\d+$)", "", middle[-1].label)
    count = sum(item.repeat for item in middle)
    return [
        *head,
        _merged("more", middle, f"{count:,} more", span(first, last), holder),
        *run[-tail:],
    ]


def _counted(run: list[Item], holder: Item, flow: Flow) -> Item:
    """One row for some ops. Its outputs are those that are read after it, the largest first."""
    steps = range(run[0].start, run[-1].end)
    names = list(dict.fromkeys(flow.nodes[step].type for step in steps))[:_MOST_NAMED]
    item = _merged("ops", run, f"{len(steps):,} ops", ", ".join(names), holder)
    read = [step for step in steps if max(flow.readers[step], default=0) >= steps.stop]
    outputs = [output for step in read for output in flow.nodes[step].outputs]
    item.outputs = tuple(sorted(outputs, key=lambda output: -prod(output.shape))) or item.outputs
    return item


def _is_light(item: Item, flow: Flow, negligible_macs: float) -> bool:
    if item.kind == "group" or item.kind == "ops":
        return all(_is_light(child, flow, negligible_macs) for child in item.children)
    if item.kind != "op" or item.alarm or not item.exact or not item.outputs:
        return False
    only_prepares_weights = not flow.fed[item.start] and item.macs <= negligible_macs
    return not (item.macs or item.params) or only_prepares_weights


def _continues(chain: list[Item], item: Item, flow: Flow) -> bool:
    """Whether the item only adjusts what the chain gives, and nothing else reads that."""
    before = chain[-1]
    if item.macs or not chain[0].macs or item.start != before.stop:
        return False
    for step in (before, item):
        if step.kind not in ("layer", "op") or step.repeat > 1 or step.alarm or not step.exact:
            return False
        if step.marks and any(mark.kind is not Oddity.CALLS for mark in step.marks):
            return False
    return (
        # A layer without settings is known by its type alone, which an idle dropout is not worth.
        bool(len(chain) > 1 or before.settings or item.params or item.activation_bytes)
        and flow.sources[item.start] == (before.start,)
        and flow.readers[before.start] == [item.start]
        and item.outputs == before.outputs
    )


def _chain(layers: list[Item], holder: Item) -> Item:
    named = [layer.label for layer in layers if layer.kind == "layer"]
    if any(label.rpartition(".")[2].isdigit() for label in named):
        chain = _merged(
            "chain", layers, span(named[0], named[-1]), _listed(layers, types=True), holder
        )
    else:
        chain = _merged("chain", layers, _listed(layers, types=False), "", holder)
    chain.settings = layers[0].settings
    return chain


def _listed(layers: list[Item], *, types: bool) -> str:
    """`conv › bn › relu +1`. An Identity is counted and not named."""
    words = [(types and x.type) or x.label for x in layers if x.type != "Identity"][:_MOST_NAMED]
    return " › ".join(words) + f" +{len(layers) - len(words)}" * (len(words) < len(layers))


def _merged(kind: ItemKind, members: list[Item], label: str, type_text: str, holder: Item) -> Item:
    item = Item(kind, label, type_text, holder.path, members[0].start, members[-1].end)
    item.inputs, item.outputs = members[0].inputs, members[-1].outputs
    item.add_children(members)
    return item


def _unbroken(items: list[Item]) -> Iterator[list[Item]]:
    """The stretches in which each item's steps follow those of the last. In a loop they may not."""
    starts = [at for at, item in enumerate(items) if not at or item.start != items[at - 1].end]
    return (items[start:stop] for start, stop in zip(starts, [*starts[1:], len(items)]))
