"""What a reader can ask of a view."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

_FIGURE_COLUMNS = (
    "input output params trainable macs activations time backward saved settings from share".split()
)
_VALUE_COLUMNS = "min max mean std zeros histogram grad".split()
COLUMNS = (*_FIGURE_COLUMNS, *_VALUE_COLUMNS)


@dataclass(frozen=True)
class ViewOptions:
    """Which rows and columns of a summary to show. Wrong values raise when it is made."""

    depth: int | None = None
    fold: bool = True
    focus: str | None = None
    columns: tuple[str, ...] | None = None
    bookkeeping: bool = False

    def __post_init__(self) -> None:
        if self.depth is not None:
            if isinstance(self.depth, bool) or not isinstance(self.depth, int):
                raise TypeError(
                    f"depth must be a whole number such as 2, or None, not {self.depth!r}"
                )
            if self.depth < 0:
                raise ValueError(
                    f"depth must be 0 or more, or None to fit a screen, not {self.depth}"
                )
        if self.fold not in (True, False):
            raise TypeError(f"fold must be True or False, not {self.fold!r}")
        for name in ("fold", "bookkeeping"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        if self.focus is not None and not isinstance(self.focus, str):
            raise TypeError(f"focus must be a dotted path such as 'layer3.0', not {self.focus!r}")
        if self.columns is not None:
            object.__setattr__(self, "columns", _columns(self.columns))


def column_names(given: object, example: list[str]) -> Iterable[str]:
    """The names in a list, or in a text with commas between them."""
    if isinstance(given, str):
        return [name.strip() for name in given.split(",")]
    if not isinstance(given, Iterable):
        raise TypeError(f"columns must be a list such as {example}, not {given!r}")
    return given


def _columns(given: object) -> tuple[str, ...]:
    asked = column_names(given, ["output", "params"])
    # Views that were saved with 0.1 call the column of activations "memory".
    names = tuple(dict.fromkeys("activations" if name == "memory" else name for name in asked))
    for name in names:
        if name not in COLUMNS:
            raise ValueError(f"unknown column {name!r}; choose from {', '.join(COLUMNS)}")
    return names
