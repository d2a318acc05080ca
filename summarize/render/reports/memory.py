"""The report on training memory."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from summarize.records.memory import Footprint, Remedy, Saver
from summarize.records.units import bytes_text, count_text, share_text
from summarize.render.documents import markdown
from summarize.render.page import Line, Page, cell_width, pad, plain
from summarize.render.reports.remedies import remedy_lines, remedy_markdown
from summarize.render.reports.report import Report

_LEVELS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS, _MOST_SAVERS, _LABELS, _WIDEST = 5, 6, 20, 100
_MOST_PHASES = 6
_PHASE_COLOURS = {"forward": "blue", "backward": "magenta", "optimizer": "green"}


@dataclass(frozen=True, repr=False)
class MemoryReport(Footprint, Report):
    """The memory of a training step: its peak, its parts, and who saves most for backward.

    Attributes:
        weight_bytes, gradient_bytes, optimizer_bytes, cache_bytes: The parts, with `saved_bytes`.
        allocated_bytes, reserved_bytes: What `torch.cuda.max_memory_allocated` and
            `max_memory_reserved` would say. They are None on the CPU.
        macs, macs_exact: Forward, backward and recomputation of all accumulated batches, on a rank.
        notes: What was left out, and why the report is rough if it is.
        summary: The model's `Summary`, with a column for what each row saves for backward. It is
            None for inference, and if only your own `step` can call the model.
    """

    setting: tuple[str, ...]
    summary: Any = field(default=None, compare=False)
    try_remedies: Callable[[], list[Remedy]] = field(default=list, compare=False)
    shows_flags: bool = False  # of the command, in place of Python's arguments

    __repr__ = Report.__repr__

    @property
    def remedies(self) -> list[Remedy]:
        """The changes with which the step would fit, from the cheapest to the most drastic.

        They are tried on the model when they are first shown or asked for.
        """
        return [remedy for remedy in self._tried if remedy.fits]

    @cached_property
    def _tried(self) -> list[Remedy]:
        tried = self.try_remedies()
        vars(self)["try_remedies"] = tried.copy  # and so the model is let go
        return tried

    def __getstate__(self) -> dict[str, Any]:
        return {"_tried": self._tried, **vars(self)}  # a pickle holds no model

    def _lines(self, page: Page) -> list[Line]:
        width = min(page.width, _WIDEST)
        colour = "bold green" if self.fits else "bold red"
        lines = [line for words in self._verdict() for line in page.paragraph(words, colour)]
        if lines:
            lines.append([])
        lines += [*page.paragraph(" · ".join([self.model, *self.setting]), "bold"), []]
        for label, words in self._facts():
            lines += page.paragraph(words, "bold" if label == "Peak" else "", label.ljust(_LABELS))
        lines.append([])
        lines += [
            self._bar(label, _LABELS, size, self.peak_bytes, page) for label, size in self._parts()
        ]
        lines += [[], *self._chart(page, width)]
        if savers := self._top_savers():
            names = [_without_start(name, width - 26, page) for name, _ in savers]
            room = max(_LABELS, *(cell_width(name) + 2 for name in names))
            lines += [[], [("Saved for backward, by module", "bold")]]
            lines += [
                self._bar(name, room, size, self.saved_bytes, page)
                for name, (_, size) in zip(names, savers)
            ]
        lines += [[], *page.notes(self.notes)]
        if self._tried:
            lines += [[], *remedy_lines(self._tried, page, as_flags=self.shows_flags)]
        return lines

    def _markdown(self, page: Page) -> str:
        def table(header: list[str], sizes: list[tuple[str, int]], whole: int) -> str:
            rows = [
                [
                    markdown.escape(cell, page)
                    for cell in (label, bytes_text(size), share_text(size, whole))
                ]
                for label, size in sizes
            ]
            return markdown.pipe_table([header, *rows], [False, True, True])

        blocks = [
            *(f"**{markdown.escape(words, page)}**" for words in self._verdict()),
            markdown.heading(self.model, self.setting, page),
            markdown.fact_list(self._facts(), page),
            table(["Part", "Size", "Of the peak"], self._parts(), self.peak_bytes),
            f"```text\n{plain(self._chart(page, 72))}\n```",
        ]
        if savers := self._top_savers():
            blocks.append(
                table(["Saved for backward by", "Size", "Share"], savers, self.saved_bytes)
            )
        blocks.append("\n".join(f"- {markdown.escape(note, page)}" for note in self.notes))
        if self._tried:
            blocks.append(remedy_markdown(self._tried, page, as_flags=self.shows_flags))
        return "\n\n".join(blocks)

    def _verdict(self) -> list[str]:
        """Sentences on whether the step fits the GPU, and if not, on what takes the room."""
        if self.card is None or self.reserved_bytes is None:
            return []
        need, room = self._size_text(self.reserved_bytes), bytes_text(self.card.room)
        if self.fits:
            return [f"Fits {self.card.name}: it takes {need} of {room}."]
        parts = [*self._parts(), ("the allocator's slack", self.reserved_bytes - self.peak_bytes)]
        parts.append(("temporaries", self.reserved_bytes - sum(size for _, size in parts)))
        parts.sort(key=lambda part: -part[1])
        largest = [
            f"{name.lower()} {bytes_text(n)}" for name, n in parts[:3] if 10 * n > parts[0][1]
        ]
        return [
            f"Does not fit {self.card.name}: it needs {need} of {room}.",
            f"What takes the room: {', '.join(largest)}.",
        ]

    def _facts(self) -> list[tuple[str, str]]:
        when = (
            "the optimizer's step"
            if self.peak_phase == "optimizer"
            else f"the {self.peak_phase} pass"
        )
        facts = {"Peak": f"{self._size_text(self.peak_bytes)}, in {when}"}
        if self.reserved_bytes:
            facts["Reserved"] = f"{self._size_text(self.reserved_bytes)}, by the caching allocator"
        if self.macs:
            facts["MACs"] = ("" if self.macs_exact else "≈") + count_text(self.macs, " ")
        facts["Loss"] = self.loss or ""
        dtypes = {"weights": self.weight_dtypes, "optimizer state": self.optimizer_dtypes}
        facts["Precision"] = "; ".join(
            f"{what} {', '.join(of)}" for what, of in dtypes.items() if of
        )
        return [(label, words) for label, words in facts.items() if words]

    def _size_text(self, size: int) -> str:
        return ("≈" if self.rough else "") + bytes_text(size)

    def _parts(self) -> list[tuple[str, int]]:
        if all(phase.name != "backward" for phase in self.phases):
            parts = [("Weights", self.weight_bytes)]
            if self.cache_bytes:
                parts.append(("Cache", self.cache_bytes))
            return [*parts, ("All else", self.peak_bytes - sum(size for _, size in parts))]
        return [
            ("Weights", self.weight_bytes),
            ("Gradients", self.gradient_bytes),
            ("Optimizer state", self.optimizer_bytes),
            ("Saved for backward", self.saved_bytes),
        ]

    def _bar(self, label: str, room: int, size: int, whole: int, page: Page) -> Line:
        length = round(max(min(page.width, _WIDEST) - room - 11, 0) * min(size / (whole or 1), 1))
        return [
            (pad(label, room), ""),
            (f"{bytes_text(size):>9}  ", ""),
            (page.text("█" * length), "cyan"),
        ]

    def _chart(self, page: Page, width: int) -> list[Line]:
        """Chart the memory over the step. A column shows the most alive during its operators."""
        # With many accumulated batches, show only the phases around the last peak.
        top = max(at for at, phase in enumerate(self.phases) if phase.peak_bytes == self.peak_bytes)
        phases = self.phases[: max(top + 2, _MOST_PHASES)][-_MOST_PHASES:]
        total = sum(len(phase.samples) for phase in phases)
        least = max(min(10, (width - 11) // len(phases)), 1)
        spare = max(width - 11 - least * len(phases), 0)
        rows: list[Line] = [
            [(f"{label:>9}  ", "dim")]
            for label in (bytes_text(self.peak_bytes), "", "", "", "0", "")
        ]
        for phase in phases:
            count, columns = len(phase.samples), least + spare * len(phase.samples) // total
            stretches = [
                (at * count // columns, math.ceil((at + 1) * count / columns))
                for at in range(columns)
            ]
            most = [max(phase.samples[start:stop]) for start, stop in stretches]
            heights = [round(8 * _CHART_ROWS * size / (self.peak_bytes or 1)) for size in most]
            for row, floor in zip(rows, range(8 * (_CHART_ROWS - 1), -1, -8)):
                glyphs = "".join(_LEVELS[min(max(height - floor, 0), 8)] for height in heights)
                row.append((page.text(glyphs), _PHASE_COLOURS[phase.name]))
            rows[-1].append((phase.name[: columns - 1].ljust(columns), _PHASE_COLOURS[phase.name]))
        return rows

    def _top_savers(self) -> list[tuple[str, int]]:
        """The modules that save most for backward. Those that differ only by index are added up."""
        alike: dict[tuple[str, str], list[Saver]] = defaultdict(list)
        for saver in self.savers:
            alike[re.sub(r"(?<![^._])\d+(?![^.])", "*", saver.path), saver.type].append(saver)
        rows = []
        for (pattern, kind), savers in alike.items():
            if len(savers) > 1:
                name = f"{pattern} {kind} ×{len(savers)}"
            else:
                name = f"{savers[0].path or '(top level)'} {kind}".rstrip()
            if size := sum(saver.bytes for saver in savers):
                rows.append((name, size))
        return sorted(rows, key=lambda row: -row[1])[:_MOST_SAVERS]


def _without_start(name: str, room: int, page: Page) -> str:
    """Fit a dotted path into `room` by dropping its start, which its neighbours have too."""
    ends = [f"…{name[dot.end() :]}" for dot in re.finditer(r"\.", name)]
    forms = list(map(page.text, [name, *ends]))
    return page.shorten(next((form for form in forms if cell_width(form) <= room), forms[-1]), room)
