"""SVG, PNG and PDF: the graph as Graphviz draws it, and the volumes."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

from summarize.process.libraries import library
from summarize.render.diagram import Title
from summarize.render.page import Page
from summarize.render.pictures import dot, volumes
from summarize.view import View

_MAX_PIXELS, _MAX_RANKS_PASSED, _MAX_SECONDS = 32_767, 25_000, 15
_SMALLER = "Lower depth, fold it or focus on a module, or save it as .html, which takes any size."
_WITH_PYGRAPHVIZ = """
import sys
sys.path = list(filter(None, sys.path))  # without the current folder
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""


def render(view: View, page: Page, *, direction: str = "TB", title: Title = True) -> str:
    return picture(view, page, "svg", direction=direction, title=title).decode()


def picture(
    view: View,
    page: Page,
    format: str,
    *,
    direction: str = "TB",
    title: Title = True,
    dpi: float = 144,
) -> bytes:
    _refuse_long_wires(view)
    source = dot.render(view, page, direction=direction, title=title)
    if format == "png":
        _check_size(max(map(float, _graphviz(source, "plain").split(maxsplit=4)[2:4])), dpi)
        source = source.replace("graph [", f"graph [dpi={dpi}, ", 1)
    return _graphviz(source, format)


def of_volumes(
    view: View, page: Page, format: str, *, title: Title = True, dpi: float = 144
) -> bytes:
    svg = volumes.render(view, page, title=title)
    if format == "svg":
        return f"{svg}\n".encode()
    converter = library("vl_convert", "vl-convert-python")
    if format == "pdf":
        return bytes(converter.svg_to_pdf(svg))
    _check_size(max(map(int, re.findall(r'(?:width|height)="(\d+)"', svg))) / 72, dpi)
    return bytes(converter.svg_to_png(svg, ppi=dpi))


def _check_size(inches: float, dpi: float) -> None:
    if isinstance(dpi, bool) or not isinstance(dpi, (int, float)) or not 1 <= dpi < 10_000:
        raise ValueError(f"dpi must be a positive number such as 144, from 1 to 9,999, not {dpi!r}")
    if inches * dpi > _MAX_PIXELS:
        raise ValueError(
            f"the picture would be {inches * dpi:,.0f} pixels long, and can be at most "
            f"{_MAX_PIXELS:,}; lower dpi or depth, or save it as .svg or .pdf"
        )


def _refuse_long_wires(view: View) -> None:
    """Raise ValueError if the wires pass so many ranks that Graphviz would be too slow.

    Graphviz adds a node wherever a wire passes a rank, and its time grows with their square.
    """
    ranks = dot.longest_paths(view)
    passed = sum(ranks[target] - ranks.get(source, 0) for source, target in view.wires)
    if passed > _MAX_RANKS_PASSED:
        raise ValueError(
            f"the picture is too large for Graphviz: its {len(view.wires):,} edges pass "
            f"{passed:,} ranks, and the limit is {_MAX_RANKS_PASSED:,}. {_SMALLER}"
        )


def _graphviz(source: str, format: str) -> bytes:
    """Run Graphviz on DOT source. It gets its own process, so that it can be timed out."""
    if find_spec("pygraphviz"):
        command = [sys.executable, "-c", _WITH_PYGRAPHVIZ, format]
    elif program := shutil.which("dot"):
        command = [program, f"-T{format}"]
    else:
        raise ImportError(
            "pictures need Graphviz: run `pip install pygraphviz` (the `images` extra), or install "
            "Graphviz so that `dot` is on PATH. The graph, mermaid, "
            "dot and html formats need neither."
        )
    try:
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, check=False, timeout=_MAX_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ValueError(
            f"the picture is too large for Graphviz to lay out in {_MAX_SECONDS} s. {_SMALLER}"
        ) from None
    if done.returncode:
        raise OSError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
