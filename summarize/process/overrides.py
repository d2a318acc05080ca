"""Replacing an attribute of a class or of a Python module, for the current thread alone.

While any thread has an override, the attribute holds a stand-in that looks up who is calling. So
other threads get the original, and so does whoever keeps the stand-in afterwards.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType
from typing import Any
from weakref import WeakValueDictionary

from summarize.process.interpreter import SharedSetting
from summarize.process.interrupts import calls_the_user

Attribute = tuple[object, str]  # a Python module or a class, and a name in it
MakeStandIn = Callable[[Attribute, Any], object]


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.replacements: dict[Attribute, Any] = {}


_this_thread = _ThisThread()
_stand_ins: WeakValueDictionary[Attribute, SharedSetting] = WeakValueDictionary()
_lock = threading.Lock()


def override_function(
    owner: object, name: str, replacement: Callable[..., object]
) -> AbstractContextManager[None]:
    """In the block, `owner.name(*args)` calls `replacement(original, *args)`."""
    return _override((owner, name), replacement, _function_stand_in)


def override_object(owner: object, name: str, replacement: object) -> AbstractContextManager[None]:
    """In the block, `owner.name` has the attributes of the replacement."""
    return _override((owner, name), replacement, _ObjectStandIn)


def override_class_attribute(
    owner: type, name: str, replacement: object
) -> AbstractContextManager[None]:
    """In the block, the class and its instances have the replacement under that name."""
    return _override((owner, name), replacement, ClassStandIn)


@contextmanager
def _override(attribute: Attribute, replacement: object, make: MakeStandIn) -> Iterator[None]:
    with _lock:
        installed = SharedSetting(lambda: _installed(attribute, make))
        installed = _stand_ins.setdefault(attribute, installed)
    outer = _this_thread.replacements
    with installed:
        _this_thread.replacements = {**outer, attribute: replacement}
        try:
            yield
        finally:
            _this_thread.replacements = outer


@contextmanager
def _installed(attribute: Attribute, make: MakeStandIn) -> Iterator[None]:
    owner, name = attribute
    original, is_inherited = getattr(owner, name), name not in vars(owner)
    stand_in = make(attribute, original)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        if vars(owner).get(name) is stand_in:  # or else someone has since put their own there
            if is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def _function_stand_in(attribute: Attribute, original: Callable[..., object]) -> object:
    @functools.wraps(original)
    @calls_the_user
    def stand_in(*args: object, **kwargs: object) -> object:
        if replacement := _this_thread.replacements.get(attribute):
            return replacement(original, *args, **kwargs)
        return original(*args, **kwargs)

    return stand_in


class ClassStandIn:
    """What a class holds while some thread overrides one of its attributes."""

    def __init__(self, attribute: Attribute, original: object) -> None:
        self._attribute, self._original = attribute, original

    def __get__(self, instance: object, owner: type) -> object:
        value = _this_thread.replacements.get(self._attribute, self._original)
        return value.__get__(instance, owner) if isinstance(value, FunctionType) else value


class _ObjectStandIn:
    def __init__(self, attribute: Attribute, original: object) -> None:
        self._attribute, self._original = attribute, original

    def __getattr__(self, name: str) -> object:
        return getattr(_this_thread.replacements.get(self._attribute, self._original), name)
