"""The items in sight, in order, each with what is odd about it."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from summarize.view.tags import IN_PARALLEL, Mark, Oddity
from summarize.view.tree_item import Item


class Row(NamedTuple):
    """An item in sight. `last` says, for each ancestor and then itself, if no sibling follows."""

    item: Item
    parent: int | None
    last: tuple[bool, ...]
    is_open: bool
    marks: tuple[Mark, ...]
    copies: int  # how many it stands for, with those of the folds around it
    in_loop: bool

    @property
    def is_frame(self) -> bool:
        """Whether it is an open block, so that edges go to the rows inside it."""
        return self.is_open and self.item.in_flow and self.item.node is None

    @property
    def is_vertex(self) -> bool:
        return self.item.in_flow and not self.is_frame


def rows_of(
    root: Item, opened: Collection[Item], training: bool | None, usually_frozen: bool
) -> list[Row]:
    rows: list[Row] = []

    def add_children(holder: Row, parent: int | None, mode: bool | None) -> None:
        children = holder.item.shown
        for item in children:
            is_open = item in opened
            marks = (
                *[m for m in item.marks if m not in holder.item.marks or m == IN_PARALLEL],
                *_freezing(item, holder.item, is_open, usually_frozen),
                *_mode(item, is_open, mode),
            )
            last = (*holder.last, item is children[-1])
            in_loop = holder.in_loop or holder.item.kind == "loop"
            rows.append(
                Row(item, parent, last, is_open, marks, holder.copies * item.repeat, in_loop)
            )
            if is_open:
                add_children(
                    rows[-1], len(rows) - 1, mode if item.training is None else item.training
                )

    add_children(Row(root, None, (), True, (), 1, False), None, training)
    return rows


def _freezing(item: Item, holder: Item, is_open: bool, usually_frozen: bool) -> list[Mark]:
    """A mark for parameters in the unusual state, unless the row above or those below say it."""
    odd, odd_around = (
        x.trainable if usually_frozen else x.params - x.trainable for x in (item, holder)
    )
    if not odd or odd_around == holder.params:
        return []
    if odd == item.params:
        return [Mark(Oddity.TRAINABLE if usually_frozen else Oddity.FROZEN)]
    return [Mark(Oddity.PARTLY_TRAINABLE if usually_frozen else Oddity.PARTLY_FROZEN)] * (
        not is_open
    )


def _mode(item: Item, is_open: bool, outer: bool | None) -> list[Mark]:
    mode = outer if item.training is None else item.training
    if outer is not None and mode != outer:
        return [Mark(Oddity.TRAIN if mode else Oddity.EVAL)]
    if mode is not None and not is_open and (not mode) in item.modes:
        return [Mark(Oddity.PARTLY_EVAL if mode else Oddity.PARTLY_TRAIN)]
    return []
