"""What the formats that draw boxes share: the nesting of rows, and the text in a box."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from summarize.records.units import params_text, shapes_text
from summarize.render import captions, names
from summarize.render.page import joined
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
    """Yield each box, and the opening and closing of each frame, with its row and its depth.

    If no dataflow is known, these follow the tree of modules.
    """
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
    """The text for the `title` option: True gives the summary's own, and anything empty none.

    A picture has no notes, so if its figures are estimated it always gets a title that says so.
    """
    if title is True:
        return captions.title(view)
    return joined(" · ", str(title or ""), captions.GUESSED if view.graph.guessed else "")


class BoxText(NamedTuple):
    """The text in a row's box. Any field may be empty."""

    label: str
    type: str
    remarks: str
    shape: str
    params: str

    @property
    def heading(self) -> str:
        return joined(" ", self.label, self.type, self.remarks)


def box_texts(view: View, *, back: bool = False) -> list[BoxText]:
    """The text of each row's box. With `back`, it names the sources in a loop's previous turn."""
    short, reads = names.Shortener(view), names.named_reads(view, back=back)
    texts = []
    for index, row in enumerate(view.rows):
        item = row.item
        label = f"◇ {short.label(item)}" if index in view.named else short.label(item)
        window = "" if row.is_open else _window(item)
        kind = joined(" ", short.type(item), window, names.copies_text(item.repeat))
        remarks = joined(" ", reads.get(index), names.tags_text(row, without=TagKind.CALLS))
        unit = "param" if item.params == 1 else "params"
        params = f"{params_text(item.params)} {unit}" if item.params else ""
        texts.append(BoxText(label, kind, remarks, shapes_text(item.outputs), params))
    return texts


def _window(item: TreeItem) -> str:
    """Write the kernel of a convolution or a pool, as in `(3×3, stride 2)`, from its settings."""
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
