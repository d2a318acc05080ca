"""What the diagram languages share: the nesting of rows, and the words in a box."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from summarize.records.units import params_text, shapes_text
from summarize.render import captions, names
from summarize.view import View
from summarize.view.tags import TagKind
from summarize.view.tree_item import TreeItem

Event = Literal["open", "box", "close"]
Title = str | bool | None
_WINDOW = re.compile(r"(kernel_size|stride|dilation)=(\(.*?\)|\[.*?\]|\d+)")


def check_direction(direction: str) -> None:
    if direction not in ("TB", "LR"):
        raise ValueError(f"direction must be 'TB' or 'LR', not {direction!r}")


def nesting(view: View) -> Iterator[tuple[Event, int, int]]:
    """Each event with its row and its depth. Without dataflow, the module tree is drawn."""
    frames: list[int] = []
    for index, row in enumerate(view.rows):
        if view.dataflow.nodes and not row.item.has_steps:
            continue
        while frames and frames[-1] != row.parent:
            yield "close", frames.pop(), len(frames)
        is_frame = row.is_frame if view.dataflow.nodes else row.is_open
        yield "open" if is_frame else "box", index, len(frames)
        if is_frame:
            frames.append(index)
    while frames:
        yield "close", frames.pop(), len(frames)


def title_of(view: View, title: Title) -> str:
    """The `title` option as words: True for the summary's own, and anything empty for none.

    A picture has no notes, so one of a guess is never without a title that says so.
    """
    if title is True:
        return captions.title(view)
    return " · ".join(filter(None, [str(title or ""), captions.GUESSED * view.graph.guessed]))


class BoxText(NamedTuple):
    """What a box says. Any of it may be empty."""

    label: str
    type: str
    remarks: str
    shape: str
    params: str

    @property
    def heading(self) -> str:
        return " ".join(filter(None, self[:3]))


def box_texts(view: View, *, back: bool = False) -> list[BoxText]:
    """The words of each row. With `back`, they name its sources in a loop's turn before."""
    short, reads = names.Shortener(view), names.named_reads(view, back=back)
    words = []
    for index, row in enumerate(view.rows):
        item = row.item
        copies = f"×{item.repeat}" * (item.repeat > 1)
        kind = short.type(item), _window(item) * (not row.is_open), copies
        remarks = reads.get(index), names.tags_text(row, without=TagKind.CALLS)
        words.append(
            BoxText(
                "◇ " * (index in view.named) + short.label(item),
                " ".join(filter(None, kind)),
                " ".join(filter(None, remarks)),
                shapes_text(item.outputs),
                f"{params_text(item.params)} param{'s' * (item.params > 1)}" * bool(item.params),
            )
        )
    return words


def _window(item: TreeItem) -> str:
    """`(3×3, stride 2)` for a convolution or a pool, or a chain that starts with one."""
    sizes = {name: re.findall(r"\d+", value) for name, value in _WINDOW.findall(item.settings)}
    sizes = {name: numbers for name, numbers in sizes.items() if numbers}
    if "kernel_size" not in sizes or not item.outputs:
        return ""
    kernel = sizes["kernel_size"]
    if len(kernel) == 1:  # a pool writes `3` for 3×3
        kernel *= max(len(item.outputs[0].shape) - 2, 1)
    words = ["×".join(kernel) if len(kernel) > 1 else f"kernel {kernel[0]}"]
    for name in ("stride", "dilation"):
        steps = sizes.get(name, ["1"])
        if set(steps) != {"1"}:
            words.append(f"{name} {'×'.join(steps if len(set(steps)) > 1 else steps[:1])}")
    return f"({', '.join(words)})"
