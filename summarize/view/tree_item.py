"""One thing that can take a row: a call, a step, a parameter, or a module that never ran."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from summarize.records.graph import Node, Stats, TensorInfo, Weight
from summarize.records.totals import joint_norm
from summarize.view.tags import Mark

ItemKind = Literal[
    "input",
    "layer",
    "op",
    "output",
    "module",
    "group",
    "idle",
    "parameter",
    "rest",
    "loop",
    "ops",
    "chain",
    "more",
]
_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")


@dataclass(eq=False, slots=True)
class Item:
    """A row's content, with the figures of one copy. The copies' steps follow on from `start`."""

    kind: ItemKind
    label: str
    type: str
    path: str
    start: int = 0
    stop: int = 0
    node: Node | None = None
    settings: str = ""
    training: bool | None = None
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    children: list[Item] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    params: int = 0
    trainable: int = 0
    macs: int = 0
    activation_bytes: int = 0
    exact: bool = True  # or else `macs` is a lower bound
    guessed: bool = False
    marks: tuple[Mark, ...] = ()
    alarm: Mark | None = None
    holds_alarm: bool = False
    modes: frozenset[bool | None] = frozenset()
    repeat: int = 1
    likes: list[Item] = field(default_factory=list)  # its counterparts in the folded copies
    grad_norm: float | None = None
    grad_norm_of_copies: float | None = None  # of all together, if it repeats

    def add_weight(self, weight: Weight) -> None:
        self.weights.append(weight)
        self.params += weight.count
        self.trainable += weight.count * weight.trainable
        if weight.grad_norm is not None:
            self.grad_norm = joint_norm([self.grad_norm, weight.grad_norm])

    def add_children(self, children: list[Item]) -> None:
        self.children += children
        for child in children:
            self.params += child.params * child.repeat
            self.trainable += child.trainable * child.repeat
            self.macs += child.macs * child.repeat
            self.activation_bytes += child.activation_bytes * child.repeat
            self.exact &= child.exact
            self.guessed |= child.guessed
            self.holds_alarm |= child.holds_alarm or bool(child.alarm)
            if child.grad_norm is not None:
                norm = child.grad_norm_of_copies if child.repeat > 1 else child.grad_norm
                self.grad_norm = joint_norm([self.grad_norm, norm])
            if not child.modes <= self.modes:
                self.modes |= child.modes

    @property
    def in_flow(self) -> bool:
        return self.stop > self.start

    @property
    def end(self) -> int:
        """Where the steps of its last copy stop."""
        return self.start + (self.stop - self.start) * self.repeat

    @property
    def shown(self) -> list[Item]:
        """The children that get a row. Bookkeeping does not if rounding would hide its memory."""
        least = self.activation_bytes // 1000
        return [c for c in self.children if c.kind != "rest" or c.activation_bytes > least]

    @property
    def is_call(self) -> bool:
        return self.kind in ("layer", "module")

    @property
    def is_merged(self) -> bool:
        """Whether it stands for a few neighbours, and for no module."""
        return self.kind in ("ops", "chain", "more")

    @property
    def is_plain_container(self) -> bool:
        """Whether it is one of torch's lists of modules, whose type says nothing of the model."""
        return self.type in _CONTAINERS

    @property
    def stats(self) -> Stats | None:
        return next((output.stats for output in self.outputs if output.stats), None)
