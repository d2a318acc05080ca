"""Rewrite docs/reference.md from the docstrings: `python -m docs.make_reference`."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import summarize
from summarize.render.reports.report import Report

PAGE = Path(__file__).parent / "reference.md"
HEAD = """# Reference

`summarize` exports the names on this page, which is made from their docstrings.
[`summarize.torchinfo`](torchinfo.md) is public too, and all other modules are internal.
`CheckReport`, `Comparison`, `Diff` and `MemoryReport` have `render`, `show`, `save` and
`to_markdown`, as `Summary` does."""


def call_of(name, function):
    """The signature without its types, which the table of arguments makes plain."""
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    text = f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"
    return re.sub("<object object at .*?>", "...", text)


def prose(thing):
    """The docstring, with the entries of its sections, such as `Args:`, as one list."""
    text = re.sub(r"\n {8}", " ", inspect.getdoc(thing))
    text = re.sub(r"\n\nRaises:\n(.*)", raised, text, flags=re.DOTALL)
    text = re.sub(r"^ {4}([\w*, ]+):", r"- `\1`:", text, flags=re.MULTILINE)
    return re.sub(r"^\w+:\n", "", text, flags=re.MULTILINE)


def raised(section):
    return "\n\n" + " ".join(re.sub(r" {4}(\w+):", r"Raises `\1`:", section[1]).splitlines())


def members(kind):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("summarize.")]
    own = {k: v for base in ours if base is not Report for k, v in vars(base).items()}
    for name, member in own.items():
        words = name[0] != "_" and " ".join((inspect.getdoc(member) or "").split())
        if words and isinstance(member, (property, cached_property)):
            yield f"- `{name}`: {words}"
        elif words and inspect.isfunction(member):
            yield f"- `{call_of(name, member)}`: {words}"


def section(name):
    thing = getattr(summarize, name)
    if not isinstance(thing, type):
        return [f"## `{name}`", f"`{call_of(name, thing)}`: {prose(thing)}"]
    text, listed = prose(thing), "\n".join(members(thing))
    ends_in_a_list = text.splitlines()[-1].startswith("- ")
    return [f"## `{name}`", *([f"{text}\n{listed}".rstrip()] if ends_in_a_list else [text, listed])]


def reference():
    names = sorted(summarize.__all__, key=lambda name: (name != "summary", name[0].isupper()))
    return "\n\n".join([HEAD, *filter(None, (part for n in names for part in section(n)))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
