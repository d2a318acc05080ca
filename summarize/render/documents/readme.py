"""Keeping a summary current between two markers in a Markdown file."""

from __future__ import annotations

import codecs
import difflib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from summarize.process.files import taking_turns, write_whole
from summarize.render.formats import fenced

_MARKER = re.compile(
    r"(`+).*?\1|<!--\s*(?P<end>/?)summarize(?:(?:\s*:\s*|\s+)(?:name=)?\"?(?P<name>\w[\w./-]*?)\"?)?\s*-->"
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WIDTH = 80  # not the terminal's, so that the block is the same everywhere

DrawBlock = Callable[[bool], str]  # returns the text between the markers, in ASCII if given True


@dataclass(frozen=True)
class Update:
    """A file as it is, and as it would be with a current block."""

    path: Path
    old: str
    new: str
    content: bytes

    @property
    def is_stale(self) -> bool:
        return self.old.splitlines() != self.new.splitlines()

    def diff(self) -> str:
        old, new = [
            text.encode(errors="replace").decode().splitlines() for text in (self.old, self.new)
        ]
        return "\n".join(
            difflib.unified_diff(
                old, new, f"{self.path} (on disk)", f"{self.path} (expected)", lineterm=""
            )
        )


class _Marker(NamedTuple):
    closes: bool
    name: str | None
    line: int
    start: int
    stop: int


def block_for(render: Callable[..., str], format: str, options: Mapping[str, object]) -> DrawBlock:
    def block(ascii: bool) -> str:
        settings = {
            **options,
            "width": options.get("width") or _WIDTH,
            "ascii": ascii or options.get("ascii", False),
        }
        return fenced(render(format, **settings), format)

    return block


def update_block(
    path: str | os.PathLike[str], block: DrawBlock, name: str | None, *, check: bool
) -> Update:
    """Redraw the text between the markers called `name`. With `check`, nothing is written."""
    with taking_turns(path):
        update = _planned(path, block, name)
        if update.is_stale and not check:
            write_whole(path, update.content)
    return update


def _planned(path: str | os.PathLike[str], block: DrawBlock, name: str | None) -> Update:
    data = Path(path).read_bytes()
    encoding = next(
        (wide for mark, wide in _WIDE_ENCODINGS.items() if data.startswith(mark)), "utf-8"
    )
    # Bytes that are not UTF-8 survive as surrogates. In such a file only ASCII is safe to add.
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    try:
        text = data.decode(encoding, errors)
        start, stop = _find_block(text, name)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    ending = re.search(r"\r\n|\r|\n", text[start:] + text + "\n")
    assert ending is not None
    is_legacy = re.search("[\udc80-\udcff]", text) is not None
    # In a quote or a list item, the block takes the prefix of the closing marker's line.
    prefix = re.split(r"[\r\n]", text[start:stop])[-1]
    prefix = "" if prefix.strip(" >") or prefix == text[start:stop] else prefix
    lines = [(prefix + line).rstrip() for line in ("", *block(is_legacy).split("\n"), "")]
    inside = ending[0].join(["", *lines, prefix])
    new = text[:start] + inside + text[stop:]
    return Update(Path(path), text, new, new.encode(encoding, errors))


def _find_block(text: str, name: str | None) -> tuple[int, int]:
    """Find where the text between the markers called `name` starts and stops."""
    blocks: list[tuple[_Marker, _Marker]] = []
    opening = None
    for marker in _markers(text):
        if not marker.closes and opening is None:
            opening = marker
        elif opening is None:
            raise ValueError(f"the closing marker on line {marker.line} has no opening marker")
        elif not marker.closes or marker.name not in (None, opening.name):
            break
        else:
            blocks.append((opening, marker))
            opening = None
    if opening is not None:
        raise ValueError(f"the marker on line {opening.line} is not closed by <!-- /summarize -->")
    wanted = [(first, last) for first, last in blocks if first.name == name]
    if len(wanted) > 1:
        lines = " and ".join(str(first.line) for first, _ in wanted)
        raise ValueError(
            f"the markers on lines {lines} are alike; name each block, "
            "as in <!-- summarize: encoder -->"
        )
    if not wanted:
        marker_text = f"summarize: {name}" if name else "summarize"
        others = ", ".join(first.name or "one without a name" for first, _ in blocks)
        raise ValueError(
            f"no markers found; add the lines <!-- {marker_text} --> and <!-- /summarize --> "
            "outside any code fence" + (f" (its blocks: {others})" if others else "")
        )
    return wanted[0][0].stop, wanted[0][1].start


def _markers(text: str) -> Iterator[_Marker]:
    """The markers that are outside code: fences, indented lines and spans."""
    # With HTML blocks on, a fence right below `<details>` would not count as one.
    blocks = (
        MarkdownIt(options_update={"maxNesting": 100})
        .disable(["html_block", "inline"])
        .parse(text.removeprefix("\ufeff"))
    )
    fenced = {
        at for block in blocks if block.type == "fence" and block.map for at in range(*block.map)
    }
    for at, line in enumerate(_LINE.finditer(text)):
        if at not in fenced and not line[0].startswith(("    ", "\t")):
            for match in _MARKER.finditer(text, *line.span()):
                if match["end"] is not None:
                    yield _Marker(bool(match["end"]), match["name"], at + 1, *match.span())
