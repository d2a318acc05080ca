"""What the formats that draw boxes share: the nesting of rows, and the text in a box."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from summarize.records.units import params_text, shapes_text
from summarize.render import captions, names
from summarize.render.page import joined
from summarize.render.settings import defining_settings
from summarize.view import View
from summarize.view.tags import TagKind

Event = Literal["open", "box", "close"]
Title = str | bool | None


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
    reads, texts = names.named_reads(view, back=back), []
    for index, row in enumerate(view.rows):
        item = row.item
        settings = defining_settings(row).replace(" /", ", stride ")  # a picture has no legend
        label, kind = names.with_settings(names.short_label(item), item.type, settings)
        label = f"◇ {label}" if index in view.named else label
        kind = joined(" ", kind, names.copies_text(item.repeat))
        remarks = joined(" ", reads.get(index), names.tags_text(row, without=TagKind.CALLS))
        unit = "param" if item.params == 1 else "params"
        params = f"{params_text(item.params)} {unit}" if item.params else ""
        texts.append(BoxText(label, kind, remarks, shapes_text(item.outputs), params))
    return texts
