"""Lists the visible items of the tree from top to bottom, each with its tags."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from summarize.view.tags import IN_PARALLEL, Tag, TagKind
from summarize.view.tree_item import TreeItem


class Row(NamedTuple):
    """A visible item.

    `parent` is the index of its parent's row. `last` says, for each of its ancestors and then for
    the row itself, whether that is the last among its siblings.
    """

    item: TreeItem
    parent: int | None
    last: tuple[bool, ...]
    is_open: bool
    tags: tuple[Tag, ...]
    copies: int  # how many copies it stands for, counting the folds around it
    in_loop: bool

    @property
    def depth(self) -> int:
        """The level of nesting, which is 1 for the model's own children."""
        return len(self.last)

    @property
    def is_frame(self) -> bool:
        """Whether the row is an open module, drawn as a frame. Edges go to the rows inside."""
        return self.is_open and self.item.has_steps and self.item.node is None

    @property
    def is_vertex(self) -> bool:
        """Whether edges can start and end at this row."""
        return self.item.has_steps and not self.is_frame


def rows_of(
    root: TreeItem, opened: Collection[TreeItem], training: bool | None, usually_frozen: bool
) -> list[Row]:
    rows: list[Row] = []

    def add_children(holder: Row, parent: int | None, mode: bool | None) -> None:
        children = holder.item.shown
        for item in children:
            is_open = item in opened
            tags = (
                *[m for m in item.tags if m not in holder.item.tags or m == IN_PARALLEL],
                *_freezing(item, holder.item, is_open, usually_frozen),
                *_mode(item, is_open, mode),
            )
            last = (*holder.last, item is children[-1])
            in_loop = holder.in_loop or holder.item.kind == "loop"
            rows.append(
                Row(item, parent, last, is_open, tags, holder.copies * item.repeat, in_loop)
            )
            if is_open:
                inner_mode = mode if item.training is None else item.training
                add_children(rows[-1], len(rows) - 1, inner_mode)

    add_children(Row(root, None, (), True, (), 1, False), None, training)
    return rows


def _freezing(item: TreeItem, holder: TreeItem, is_open: bool, usually_frozen: bool) -> list[Tag]:
    """Tag frozen parameters, or trainable ones in a model that is mostly frozen.

    There is no tag if the parent's row already says it, or if the children's rows will.
    """
    if usually_frozen:
        unusual, in_holder = item.trainable, holder.trainable
    else:
        unusual, in_holder = item.params - item.trainable, holder.params - holder.trainable
    if not unusual or in_holder == holder.params:
        return []
    if unusual == item.params:
        return [Tag(TagKind.TRAINABLE if usually_frozen else TagKind.FROZEN)]
    if is_open:
        return []
    return [Tag(TagKind.PARTLY_TRAINABLE if usually_frozen else TagKind.PARTLY_FROZEN)]


def _mode(item: TreeItem, is_open: bool, outer: bool | None) -> list[Tag]:
    """Tag an item whose `training` flag differs from its parent's, or from a hidden child's."""
    mode = outer if item.training is None else item.training
    if outer is not None and mode != outer:
        return [Tag(TagKind.TRAIN if mode else TagKind.EVAL)]
    if mode is not None and not is_open and (not mode) in item.modes:
        return [Tag(TagKind.PARTLY_EVAL if mode else TagKind.PARTLY_TRAIN)]
    return []
