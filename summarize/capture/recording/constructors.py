"""Quick constructors for the records of which a pass makes thousands.

A frozen dataclass sets each field through `object.__setattr__`, which is five times as slow as a
plain assignment. So we fill in an unfrozen class with the same slots, and then change its class.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, fields, make_dataclass
from typing import Any, ParamSpec, TypeVar

from summarize.records.graph import Call, Module, Node, Weight

P = ParamSpec("P")
T = TypeVar("T")


def _quick_constructor(record: Callable[P, T]) -> Callable[P, T]:
    frozen: Any = record
    same_fields = [(f.name, f.type, field(default=f.default)) for f in fields(frozen)]
    unfrozen = make_dataclass(frozen.__name__, same_fields, slots=True, eq=False, repr=False)

    def construct(*args: P.args, **kwargs: P.kwargs) -> T:
        instance: T = unfrozen(*args, **kwargs)
        instance.__class__ = frozen
        return instance

    return construct


new_call, new_module = _quick_constructor(Call), _quick_constructor(Module)
new_node, new_weight = _quick_constructor(Node), _quick_constructor(Weight)
