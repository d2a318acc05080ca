"""Choices of the best few among some scores, as a router makes them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

from summarize.engine.dataflow import Step, Storage, TensorState


class Choice(NamedTuple):
    """A step took `chosen` of so many `options`. None stands for the best one."""

    step: Step
    options: int
    chosen: int | None


class Choices:
    """Those whose indices the model goes on to use. A pooling or a prediction leaves them."""

    def __init__(self) -> None:
        self.used: list[Choice] = []
        self.any_made = False
        self._waiting: weakref.WeakKeyDictionary[Storage, Choice] = weakref.WeakKeyDictionary()

    def note_made(self, choice: Choice, indices: TensorState) -> None:
        self.any_made = True
        self._waiting[indices.storage] = choice

    def note_read(self, states: Iterable[TensorState]) -> None:
        self.used += filter(None, (self._waiting.pop(state.storage, None) for state in states))
