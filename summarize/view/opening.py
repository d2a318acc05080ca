"""Which items show their children."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from summarize.view.merging import elide
from summarize.view.tags import NEVER_RAN
from summarize.view.tree_item import Item

_LEAST_SHARE = 0.01  # of the model's parameters or MACs, for a design to be worth rows
_FEW = 3
_MAJOR_SHARE = 0.12  # for a block to come before others' insides, or after another of its type
_LONGEST_STAGE = 6
_ROWS_FOR_A_BLOCK = 12


def open_to_depth(root: Item, depth: int) -> set[Item]:
    """Folds and loops take no level. Merged rows stay closed."""
    opened = set()
    for child in root.children:
        is_free = child.kind in ("group", "loop")
        wanted = is_free or (depth > 1 and not child.is_merged)
        if child.children and (wanted or child.holds_alarm):
            opened |= {child} | open_to_depth(child, depth - (not is_free))
    return opened


def below(item: Item, *, merged: bool = True) -> Iterator[Item]:
    """All the items inside, with or without those in merged rows."""
    pending = list(item.children)
    while pending:
        item = pending.pop()
        pending += item.children if merged else () if item.is_merged else item.shown
        yield item


def rows_below(item: Item, opened: set[Item]) -> int:
    return len(item.shown) + sum(rows_below(c, opened) for c in item.children if c in opened)


class Design(NamedTuple):
    """What like items share. `level` counts the like ones around, as in a nested U-Net."""

    type: str
    types_inside: frozenset[str]
    level: int


class _Place(NamedTuple):
    """An item in its model. A block is one of many alike, or lies in one; all else is a part."""

    design: Design
    copies: int
    depth: int
    blocks_deep: int  # 0 for a part, 1 for an outermost block, and so on


class Planner:
    """Spends a screen's rows: breadth first on the model's parts, then on one block of a design."""

    def __init__(self, root: Item) -> None:
        self._root = root
        self._contents: dict[Item, frozenset[str]] = {}
        self._type_counts: Counter[object] = Counter()
        self._places: dict[Item, _Place] = {}
        self._shares: dict[Design, float] = defaultdict(float)
        self._count(root, 1)
        self._place(root, _Place(Design("", frozenset(), 0), 1, 0, 0), Counter())

    def open(self, rows: int, depth: int, *, may_elide: bool) -> set[Item]:
        root = self._root
        opened = open_to_depth(root, depth)
        if may_elide:  # a focused module is open from the start
            top = max(
                [root, *(c for c in root.children if c in opened)], key=lambda x: len(x.children)
            )
            elide(top, rows if top is root else rows - len(root.children))
            opened = open_to_depth(root, depth)
        settled: set[Design] = set()
        while closed := self._closed_designs(opened, settled):
            design = max(closed, key=lambda design: self._urgency(closed[design]))
            settled.add(design)
            spare = rows - rows_below(root, opened)
            for choice in self._choices(closed[design], spare if may_elide else 0):
                more = opened.union(choice, *(open_to_depth(item, 1) for item in choice))
                if sum(rows_below(item, more) for item in choice) <= spare:
                    opened = more
                    break
        return opened

    def _count(self, item: Item, copies: int) -> frozenset[str]:
        """Count each type of block below the item, and return the types inside it."""
        inside: set[str] = set()
        for child in item.children:
            inside.update([child.type] * (child.is_call or child.kind == "idle"))
            if child.children:
                self._type_counts[_sort_of(child)] += copies * child.repeat
                inside |= self._count(child, copies * child.repeat)
        self._contents[item] = frozenset(inside)
        return self._contents[item]

    def _place(self, item: Item, outer: _Place, around: Counter[object]) -> None:
        for child in item.children:
            if child.children and not child.is_merged:
                kind = child.type, self._contents[child]
                is_many = self._type_counts[_sort_of(child)] >= _FEW and outer.depth > 0
                is_block = child.repeat > 1 or (is_many and child.is_call and not _is_stage(child))
                # A folded pattern is no level of its own.
                deeper = bool(outer.blocks_deep or is_block) and item.kind != "group"
                place = self._places[child] = _Place(
                    Design(*kind, around[kind]),
                    outer.copies * child.repeat,
                    outer.depth + 1,
                    outer.blocks_deep + deeper,
                )
                self._shares[place.design] += place.copies * self._share(child)
                around[kind] += 1
                self._place(child, place, around)
                around[kind] -= 1

    def _share(self, item: Item) -> float:
        root = self._root
        return max(item.params / (root.params or 1), item.macs / (root.macs or 1))

    def _closed_designs(self, opened: set[Item], settled: set[Design]) -> dict[Design, list[Item]]:
        """The closed items in sight that are worth opening, by design and from the top down."""
        designs = defaultdict(list)
        has_costs = bool(self._root.params or self._root.macs)
        open_types = {item.type for item in opened}
        pending = self._root.children[::-1]
        while pending:
            item = pending.pop()
            if item in opened:
                pending += item.children[::-1]
            elif item.children and not item.is_merged and NEVER_RAN not in item.marks:
                place = self._places[item]
                least = _LEAST_SHARE
                if item.type in open_types and not (item.is_plain_container or place.design.level):
                    least = _MAJOR_SHARE
                elif not place.blocks_deep and place.depth > 1:
                    least = _MAJOR_SHARE / 2
                if place.design not in settled and (
                    self._shares[place.design] >= least or not has_costs
                ):
                    designs[place.design].append(item)
        return designs

    def _urgency(self, alike: list[Item]) -> tuple[bool, float, float]:
        """The model's own parts, then the rest and major blocks from the top down, then insides."""
        item = min(alike, key=lambda item: (self._places[item].blocks_deep, len(item.children)))
        place = self._places[item]
        share = self._shares[place.design]
        is_major = place.blocks_deep == 0 or (place.blocks_deep == 1 and share >= _MAJOR_SHARE)
        return (
            not place.blocks_deep and place.depth <= 2,
            -place.depth if is_major else -math.inf,
            share / len(item.children) ** 0.5,
        )

    def _choices(self, alike: list[Item], spare: int) -> Iterator[list[Item]]:
        """What to open of a design, best first. Last comes a long list, cut to the `spare` rows."""
        # Two towers open together, and so do stages that list a few blocks each.
        are_towers = (
            self._type_counts[_sort_of(alike[0])] < _FEW and self._share(alike[0]) >= _MAJOR_SHARE
        )
        parts = [
            item
            for item in alike
            if not self._places[item].blocks_deep
            and len(item.children) <= _LONGEST_STAGE
            and (are_towers or _is_stage(item))
        ]
        if parts:
            yield parts
        builds: Counter[object] = Counter()
        for item in alike:
            builds[_build(item)] += self._places[item].copies
        for item in sorted(alike, key=lambda i: (-builds[_build(i)], -self._places[i].copies)):
            yield [item]
        bulk = max(alike, key=self._share)
        if self._share(bulk) > 0.5 and spare >= 2 * _ROWS_FOR_A_BLOCK:
            elide(bulk, spare - _ROWS_FOR_A_BLOCK)
            yield [bulk]


def _is_stage(item: Item) -> bool:
    """Whether the item only lists blocks."""
    return (
        all(child.children and not child.is_merged for child in item.shown)
        and item.is_plain_container
    )


def _sort_of(item: Item) -> object:
    """The type, or for one of torch's lists the types that it holds."""
    return frozenset(_build(item)) if item.is_plain_container else item.type


def _build(item: Item) -> tuple[str, ...]:
    return tuple([child.type or child.label for child in item.children])
