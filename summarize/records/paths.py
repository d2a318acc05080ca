"""Dotted paths of modules, unique names of steps, and walks along edges."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def join_path(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name


def lineage(path: str) -> Iterator[str]:
    """`a.b`, then `a`, then the root's empty path."""
    while path:
        yield path
        path = path.rpartition(".")[0]
    yield ""


def is_within(path: str, ancestor: str) -> bool:
    return not ancestor or path == ancestor or path.startswith(ancestor + ".")


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The starts and all that they lead to, each once and the nearest first.

    With a step's sources as its neighbours, these are its ancestors.
    """
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        yield item
        for neighbour in neighbours(item):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)


class UniqueNames:
    """Hands out `relu`, `relu:2`, `relu:3`, ..."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._uses

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}:{self._uses[wanted]}"
        self._uses[name] = 1
        return name
