"""Folds repeated siblings, such as a transformer's layers, into one item with a count."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import repeat, takewhile
from operator import attrgetter

from summarize.records.totals import joint_norm
from summarize.records.units import listing
from summarize.view.dataflow import Dataflow
from summarize.view.similarity import ValueSimilarity
from summarize.view.tags import DEAD, IN_PARALLEL, WEIGHT_ALARMS
from summarize.view.tree_item import UNMEASURED, TreeItem

_LONGEST_PATTERN = 16
_MANY_BOUNDARIES = 8  # fewer inputs or outputs than this keep a row each
_NUMBER = re.compile(r"\d+")
_FIGURES = attrgetter("kind", "type", "params", "macs", "activation_bytes")
_STATE = attrgetter("trainable", "training", "tags", "alarm")
_WEIGHT = attrgetter("shape", "dtype", "trainable")
_TENSOR = attrgetter("shape", "dtype", "axes")


class RepeatFolder:
    """Folds siblings whose structure, wiring, settings, shapes, figures and state all match."""

    def __init__(self, dataflow: Dataflow, similarity: ValueSimilarity | None) -> None:
        self._dataflow, self._similarity = dataflow, similarity
        self._signatures: dict[object, int] = {}
        self._keys: dict[TreeItem, int] = {}
        self._unfolded: dict[TreeItem, list[TreeItem]] = {}  # the children before folding

    def fold(self, item: TreeItem) -> None:
        """Fold the repeats among the item's children, and at every level below them."""
        children = item.children
        for child in children:
            if child.children:
                self.fold(child)
        if len(set(map(_FIGURES, children))) < len(children):  # or else no two are alike
            self._unfolded[item] = children
            keys = list(map(self._key, children))
            item.children = self._fold_siblings(children, keys)

    def _key(self, item: TreeItem) -> int:
        """A number that equal items share. It is remembered, because folding changes an item."""
        if item in self._keys:
            return self._keys[item]
        inner = tuple(map(self._key, self._unfolded.get(item, item.children)))
        # q, k and v are alike but no repeat. Modules with children fold whatever their names.
        name = "" if inner else _stem(item.label)
        node = item.node
        is_unique = item.alarm and item.alarm not in (DEAD, *WEIGHT_ALARMS)
        signature = (
            _FIGURES(item),
            _STATE(item),
            (name, None if _passes_through(item) else item.settings),
            tuple(map(_WEIGHT, item.weights)),
            (node.settings, *map(_TENSOR, (*item.inputs, *item.outputs))) if node else (),
            inner,
            tuple([child.repeat for child in item.children]) if self._similarity else (),
            self._dataflow.wiring(item.start, item.stop) if inner else (),
            id(item) if is_unique else 0,
        )
        key = self._keys[item] = self._signatures.setdefault(signature, len(self._signatures))
        return key

    def _fold_siblings(self, items: list[TreeItem], keys: list[int]) -> list[TreeItem]:
        """Replace each run of one repeated item, or of a repeated pattern of items, by a fold."""
        folded, at = [], 0
        while at < len(items):
            if keys[at] not in keys[at + 1 : at + 1 + _LONGEST_PATTERN]:
                folded.append(items[at])
                at += 1
                continue
            period, times = 1, self._repeats(items, keys, at, 1)
            for longer in range(2, min(_LONGEST_PATTERN, (len(items) - at) // 3) + 1):
                if keys[at] == keys[at + longer] and longer > period * times:
                    count = self._repeats(items, keys, at, longer)
                    if count >= 3:
                        period, times = longer, count
            run = items[at : at + period * times]
            folded.append(
                run[0] if times == 1 else self._repeated(run, keys[at : at + period], times)
            )
            at += len(run)
        return folded

    def _repeats(self, items: list[TreeItem], keys: list[int], at: int, period: int) -> int:
        """Count how many copies of the `period` items from `at` on can share one fold."""
        first, pattern = items[at], keys[at : at + period]
        start, stop = first.start, items[at + period - 1].stop
        is_similar = self._similarity.verdicts(start, stop) if self._similarity else repeat(True)
        times, new = 1, at + period
        while (
            keys[new : new + period] == pattern
            and self._continues(first, items[new - period], items[new], stop - start, period)
            and next(is_similar)
        ):
            times, new = times + 1, new + period
        return 1 if first.is_boundary and times < _MANY_BOUNDARIES else times

    def _continues(
        self, first: TreeItem, last: TreeItem, new: TreeItem, length: int, period: int
    ) -> bool:
        """Whether the copy that starts with `new` can join the run from `first` to `last`."""
        if new.is_boundary:
            return True
        if period == 1 and not _is_next(last.label, new.label):
            return False
        if not length:
            return True
        return new.start == last.start + length and self._dataflow.continues(
            first.start, new.start, length
        )

    def _repeated(self, run: list[TreeItem], pattern: list[int], times: int) -> TreeItem:
        """Make the item that stands for `run`, which is `times` copies of `pattern`."""
        members = run[: len(pattern)]
        item = members[0]
        for at, copy in enumerate(run[len(members) :]):
            _stand_for(members[at % len(members)], copy)
        named = [member.label for member in run if member.kind != "op"] or [item.label]
        if len(members) > 1:
            path = item.path.rpartition(".")[0]
            item = TreeItem("group", "", _types_text(members), path, item.start, members[-1].stop)
            item.inputs, item.outputs = members[0].inputs, members[-1].outputs
            item.add_children(self._fold_siblings(members, pattern))
        item.label = range_label(named[0], named[-1])
        if item.kind == "group" and not _NUMBER.search(item.label):
            item.label, item.type = "repeated", ""
        item.repeat = times
        if self._similarity:
            item.grad_norm_of_copies = joint_norm([copy.grad_norm for copy in run])
            self._similarity.note_fold(item.start, item.stop, times)
        if item.has_steps and not item.is_boundary and not self._feed_each_other(item):
            item.tags += (IN_PARALLEL,)
        return item

    def _feed_each_other(self, item: TreeItem) -> bool:
        second_copy = self._dataflow.sources[item.stop : 2 * item.stop - item.start]
        return any(
            item.start <= source < item.stop for sources in second_copy for source in sources
        )


def _types_text(members: list[TreeItem]) -> str:
    """Write the types in a repeated pattern: `(2 Linear)`, or `Conv2d, ReLU, add and 1 more`."""
    types = list(dict.fromkeys(member.type or member.label for member in members))
    if len(types) == 1:
        return f"({len(members)} {types[0]})"
    return listing(types, 3, quote="")


def _passes_through(item: TreeItem) -> bool:
    """Whether the item is a layer that does nothing, such as stochastic depth in eval mode."""
    is_idle = not (item.params or item.macs or item.activation_bytes)
    return is_idle and item.training is False and not item.children


def _stand_for(item: TreeItem, copy: TreeItem) -> None:
    """Record, at every level, that the item's row also stands for `copy`."""
    item.other_copies += (copy, *copy.other_copies)
    if item.settings != copy.settings:
        item.settings = "varies"
    for pair in zip(item.children, copy.children):
        _stand_for(*pair)


@lru_cache(maxsize=4096)
def _stem(label: str) -> str:
    return _NUMBER.sub("", label)


def _is_next(label: str, other: str) -> bool:
    """Whether two numbered labels follow each other. `0–3` must not stand for 0 and 3 alone."""
    numbers = [_NUMBER.findall(text)[-1:] for text in (label, other)]
    if _stem(label) != _stem(other) or not all(numbers):
        return True
    return int(numbers[1][0]) - int(numbers[0][0]) in (0, 1)


def shared_start(texts: list[str]) -> str:
    """The longest prefix that all the texts have in common."""
    pairs = zip(min(texts), max(texts))
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def range_label(first: str, last: str) -> str:
    """Join two labels into a range: `layers.0` and `layers.31` give `layers.0–31`."""
    if first == last:
        return first
    shared = shared_start([first, last]).rstrip("0123456789")
    if not last[len(shared) :].isdigit():
        shared = shared[: shared.rfind(".") + 1]
    return f"{first}–{last[len(shared) :]}"


def average_copies(item: TreeItem) -> None:
    """Give each row of a fold the mean time of its copies, so that the rows still add up."""
    for child in item.children:
        average_copies(child)
    parts: list[tuple[TreeItem, float]] = [(child, child.repeat) for child in item.children]
    if not any(child.has_steps or child.kind == "rest" for child in item.children):
        copies = [item, *item.other_copies]
        parts = [(copy, 1 / len(copies)) for copy in copies]
    measured = UNMEASURED
    for part, times in parts:
        measured = measured.plus(part.measured, times)
    item.measured = measured
