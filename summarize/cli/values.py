"""Readers for the values of the command's options, such as sizes and settings."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Callable
from decimal import Decimal

from summarize.loaders.inputs.sizes import GivenShape, InputSize
from summarize.records.units import parse_bytes

_INPUT_SIZE = re.compile(
    r"\s*(?:(?P<name>\w+)\s*=)?\s*"
    r"[(\[]?(?P<shape>[^()\[\]:=]*?),?\s*[)\]]?\s*"
    r"(?::\s*(?P<dtype>[\w.]+))?\s*"
)


def parse_size(text: str) -> InputSize:
    """Read the value of -i, such as `1x3x224x224`, `(1, 3, 8)`, `BxT` or `mask=1x128:bool`."""
    found = _INPUT_SIZE.fullmatch(text)
    shape = _parse_shape(found["shape"]) if found else None
    if not found or not shape:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size; write one such as 1x3x224x224, BxT or mask=1x128:bool"
        )
    return InputSize(found["name"], shape, found["dtype"])


def _parse_shape(text: str) -> GivenShape | None:
    shape: list[int | str | None] = []
    for word in re.split(r"\s*[x×X,*]\s*|\s+", text.strip()):
        if word in ("None", "-1") and not shape:
            shape.append(None)
        elif word.isdecimal() and int(word) > 0:
            shape.append(int(word))
        # An axis's name starts with a capital, so that a slip such as 1x3xabc is not read as one.
        elif re.fullmatch(r"(?!None)[A-Z]\w*", word):
            shape.append(word)
        else:
            return None
    return tuple(shape)


def checked(read: Callable[[str], int], advice: str = "") -> Callable[[str], int]:
    """Wrap `read` as an argparse type that reports its error, which argparse would replace."""

    def read_or_report(text: str) -> int:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{error}{advice}") from None

    return read_or_report


def parse_budget(text: str) -> str:
    """Check the value of --fit. It stays text, so that the output can repeat it."""
    checked(parse_bytes, advice="; for a card, write --fit --gpu NAME")(text)
    return text


def parse_whole_number(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def parse_assignment(text: str) -> tuple[str, object]:
    """Read KEY=VALUE. The value is a Python literal if it parses as one, and else a string."""
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise argparse.ArgumentTypeError(
            f"{text!r} is not KEY=VALUE; write one such as num_classes=10"
        )
    try:
        return key, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        return key, value


def parse_column(text: str) -> tuple[str, list[object]]:
    """Read TITLE=A,B,C. An empty value leaves its cell empty."""
    title, equals, values = text.partition("=")
    if not (equals and title):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not TITLE=A,B; write one such as Top-1=76.1,80.4"
        )
    cells = [value.strip() for value in values.split(",")]
    # A Decimal is a number to a spreadsheet, and keeps the zeros that were typed.
    return title, [Decimal(x) if re.fullmatch(r"-?\d+(\.\d+)?", x) else x or None for x in cells]
