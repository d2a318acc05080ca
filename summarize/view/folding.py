"""Repeats become one item with a count."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import repeat, takewhile
from operator import attrgetter
from typing import Any

from summarize.records.totals import joint_norm
from summarize.view.dataflow import Flow
from summarize.view.similarity import Likeness
from summarize.view.tags import DEAD, IN_PARALLEL, WEIGHT_ALARMS
from summarize.view.tree_item import Item

_LONGEST_PATTERN = 16
_MANY_BOUNDARIES = 8  # fewer inputs or outputs than this keep a row each
_NUMBER = re.compile(r"\d+")
_FIGURES = attrgetter("kind", "type", "params", "macs", "activation_bytes")
_STATE = attrgetter("trainable", "training", "marks", "alarm")
_STORED, _SHAPED = attrgetter("shape", "dtype", "trainable"), attrgetter("shape", "dtype", "axes")


class Folder:
    """Two items fold when their structure, wiring, settings, shapes, figures and state match."""

    def __init__(self, flow: Flow, likeness: Likeness | None) -> None:
        self._flow, self._likeness = flow, likeness
        self._signatures: dict[Any, int] = {}
        self._keys: dict[Item, int] = {}
        self._unfolded: dict[Item, list[Item]] = {}  # the children that each had

    def fold(self, item: Item) -> None:
        """Fold below the item."""
        children = item.children
        for child in children:
            if child.children:
                self.fold(child)
        if len(set(map(_FIGURES, children))) < len(children):  # or else no two are alike
            self._unfolded[item] = children
            keys = list(map(self._key, children))
            item.children = self._fold_siblings(children, keys)

    def _key(self, item: Item) -> int:
        """A number that the item's exact likes share. It is taken before the item joins a fold."""
        if item in self._keys:
            return self._keys[item]
        inner = tuple(map(self._key, self._unfolded.get(item, item.children)))
        # q, k and v are alike but no repeat. Whole blocks are, whatever they are called.
        name = "" if inner else _stem(item.label)
        signature = (
            _FIGURES(item),
            _STATE(item),
            (name, None if _passes_through(item) else item.settings),
            tuple(map(_STORED, item.weights)),
            item.node and (item.node.settings, *map(_SHAPED, (*item.inputs, *item.outputs))),
            inner,
            tuple([child.repeat for child in item.children]) if self._likeness else (),
            self._flow.wiring(item.start, item.stop) if inner else (),
            id(item) if item.alarm and item.alarm not in (DEAD, *WEIGHT_ALARMS) else 0,
        )
        key = self._keys[item] = self._signatures.setdefault(signature, len(self._signatures))
        return key

    def _fold_siblings(self, items: list[Item], keys: list[int]) -> list[Item]:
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

    def _repeats(self, items: list[Item], keys: list[int], at: int, period: int) -> int:
        pattern, other = keys[at : at + period], at + period
        start, stop = items[at].start, items[at + period - 1].stop
        alike = self._likeness.verdicts(start, stop) if self._likeness else repeat(True)
        while keys[other : other + period] == pattern:
            other += period
            copies = items[at], items[other - 2 * period], items[other - period]
            if not (self._continues(*copies, stop - start, period) and next(alike)):
                other -= period
                break
        times = (other - at) // period
        is_boundary = items[at].kind in ("input", "output")
        return 1 if is_boundary and times < _MANY_BOUNDARIES else times

    def _continues(self, first: Item, last: Item, new: Item, length: int, period: int) -> bool:
        """Whether the copy that starts with `new` can join the run from `first` to `last`."""
        if new.kind in ("input", "output"):
            return True
        if period == 1 and not _is_next(last.label, new.label):
            return False
        if not length:
            return True
        return new.start == last.start + length and self._flow.continues(
            first.start, new.start, length
        )

    def _repeated(self, run: list[Item], pattern: list[int], times: int) -> Item:
        members = run[: len(pattern)]
        item = members[0]
        for at, copy in enumerate(run[len(members) :]):
            _stand_for(members[at % len(members)], copy)
        if len(members) > 1:
            types = list(dict.fromkeys(member.type or member.label for member in members))
            type_text = ", ".join(types[:3]) + f" +{len(types) - 3}" * (len(types) > 3)
            if len(types) == 1:
                type_text = f"({len(members)} {type_text})"
            item = Item(
                "group", "", type_text, item.path.rpartition(".")[0], item.start, members[-1].stop
            )
            item.inputs, item.outputs = members[0].inputs, members[-1].outputs
        named = [member.label for member in run if member.kind != "op"] or [run[0].label]
        if item.kind == "group":
            item.add_children(self._fold_siblings(members, pattern))
        item.label = span(named[0], named[-1])
        if item.kind == "group" and not _NUMBER.search(item.label):
            item.label, item.type = "repeated", ""
        item.repeat = times
        if self._likeness:
            item.grad_norm_of_copies = joint_norm([copy.grad_norm for copy in run])
            self._likeness.note_fold(item.start, item.stop, times)
        if (
            item.in_flow
            and item.kind not in ("input", "output")
            and not self._feed_each_other(item)
        ):
            item.marks += (IN_PARALLEL,)
        return item

    def _feed_each_other(self, item: Item) -> bool:
        second_copy = self._flow.sources[item.stop : 2 * item.stop - item.start]
        return any(
            item.start <= source < item.stop for sources in second_copy for source in sources
        )


def _passes_through(item: Item) -> bool:
    """Whether it is a layer that does nothing now, as stochastic depth in eval mode."""
    is_idle = not (item.params or item.macs or item.activation_bytes)
    return is_idle and item.training is False and not item.children


def _stand_for(item: Item, copy: Item) -> None:
    item.likes += (copy, *copy.likes)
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
    pairs = zip(min(texts), max(texts))
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def span(first: str, last: str) -> str:
    """`layers.0–31` from `layers.0` and `layers.31`."""
    if first == last:
        return first
    shared = shared_start([first, last]).rstrip("0123456789")
    if not last[len(shared) :].isdigit():
        shared = shared[: shared.rfind(".") + 1]
    return f"{first}–{last[len(shared) :]}"
