"""Draws feature maps as cuboids in SVG, with skip connections arching over them, as in papers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from html import escape

from summarize.records.units import shape_text
from summarize.render.diagram import Title
from summarize.render.page import Page
from summarize.render.palette import COLOURS, family
from summarize.view import View
from summarize.view.edges import Edge
from summarize.view.layout.stages import Stage, stages_of

_TALLEST, _THICKEST, _SLANT, _MARGIN = 170, 64, 0.34, 28
_LONGEST_NAME = 26
_LETTER = 6.2  # the width of one at our font size, roughly


@dataclass(frozen=True)
class _Cuboid:
    """One stage's cuboid. The front face is `thickness` by `height`, and it recedes by `depth`."""

    x: float
    thickness: float
    height: float
    depth: float

    @property
    def middle(self) -> float:
        return self.x + self.thickness / 2

    @property
    def summit(self) -> tuple[float, float]:
        return self.middle + self.depth / 2, -self.height / 2

    @property
    def foot(self) -> float:
        return (self.height + self.depth) / 2


def render(view: View, page: Page, *, title: Title = True) -> str:
    stages, skips = stages_of(view)
    if not stages:
        raise ValueError("volumes are drawn from shapes; give the size of an input")
    name = view.graph.modules[0].type if title is True else str(title or "")
    return draw(stages, skips, page, page.text(name))


def draw(stages: list[Stage], skips: list[Edge], page: Page, title: str = "") -> str:
    cuboids = _place(stages)
    elements = []
    for at, (stage, cuboid) in enumerate(zip(stages, cuboids)):
        if at:  # drawn in this order, each cuboid hides the end of the line that leads to it
            before = cuboids[at - 1]
            start = before.x + before.thickness + before.depth / 2
            elements.append(f'<path d="M{start:.1f} 0H{cuboid.middle:.1f}" stroke="#64748b"/>')
        elements.append(_cuboid_svg(stage, cuboid, page))
    top = -max(cuboid.foot for cuboid in cuboids)
    for source, target in skips:
        (x1, y1), (x2, y2) = cuboids[source].summit, cuboids[target].summit
        clear = max(cuboid.foot for cuboid in cuboids[source : target + 1])
        peak = -(clear + 16 + min((x2 - x1) / 10, 70))
        top = min(top, (y1 + y2) / 8 + 0.75 * peak - 8)
        elements.append(
            f'<path d="M{x1:.1f} {y1:.1f}C{x1:.1f} {peak:.1f} {x2:.1f} {peak:.1f} {x2:.1f} '
            f'{y2 - 5:.1f}" '
            f'fill="none" stroke="#e11d48" stroke-width="1.4"/><path d="M{x2:.1f} {y2:.1f}l-3.5 '
            '-7h7z" fill="#e11d48"/>'
        )
    labels, bottom, overhang = _labels(stages, cuboids, page)
    left, top = -overhang - _MARGIN, top - (2 * _MARGIN if title else _MARGIN)
    last = cuboids[-1]
    right = max(last.x + last.thickness + last.depth, left + 9 * len(title)) + _MARGIN
    width, height = round(right - left), round(bottom - top + _MARGIN / 2)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:.0f} {top:.0f} {width} '
            f'{height}" '
            f'width="{width}" height="{height}" font-family="Helvetica,Arial,sans-serif" '
            'font-size="11" fill="#0f172a">',
            f'<rect x="{left:.0f}" y="{top:.0f}" width="{width}" height="{height}" fill="#fff"/>',
            (
                f'<text x="{left + _MARGIN:.0f}" y="{top + _MARGIN:.0f}" font-size="15" '
                f'font-weight="bold">{escape(title)}</text>'
            ),
            *elements,
            *labels,
            "</svg>",
        ]
    )


def _place(stages: list[Stage]) -> list[_Cuboid]:
    """Make a cuboid for each stage. Sizes go by square roots, or 512 channels would dwarf 3."""
    sizes = [stage.volume for stage in stages]
    most_channels = max(channels for channels, _, _ in sizes)
    longest_side = max(max(height, width) for _, height, width in sizes)
    cuboids: list[_Cuboid] = []
    x = 0.0
    for at, (channels, height, width) in enumerate(sizes):
        tall, wide = (max(_TALLEST * (side / longest_side) ** 0.5, 9) for side in (height, width))
        if at and sizes[at - 1] == sizes[at]:
            x += max(cuboids[-1].thickness + 7, 24)
        elif at:
            x += max(cuboids[-1].thickness + (14 + cuboids[-1].depth * 0.7), 34)
        thickness = max(_THICKEST * math.sqrt(channels / most_channels) * 0.7, 3)
        cuboids.append(_Cuboid(x, thickness, tall, wide * _SLANT))
    return cuboids


def _cuboid_svg(stage: Stage, cuboid: _Cuboid, page: Page) -> str:
    colour = COLOURS[family(stage.item)]
    x, t, h, d = cuboid.x, cuboid.thickness, cuboid.height, cuboid.depth
    y = (d - h) / 2
    faces = (
        (f"M{x:.1f} {y:.1f}h{t:.1f}v{h:.1f}h{-t:.1f}z", 0.3),
        (f"M{x:.1f} {y:.1f}l{d:.1f} {-d:.1f}h{t:.1f}l{-d:.1f} {d:.1f}z", 0.0),
        (f"M{x + t:.1f} {y:.1f}l{d:.1f} {-d:.1f}v{h:.1f}l{-d:.1f} {d:.1f}z", 0.12),
    )
    paths = "".join(
        (
            f'<path d="{outline}" fill="{colour.fill}"/><path d="{outline}" '
            f'fill="{colour.line}" fill-opacity="{shade}"/>'
        )
        for outline, shade in faces
    )
    name = stage.item.node.name if stage.item.node else stage.item.path
    hint = escape(page.text(f"{stage.name} {stage.item.type} {shape_text(stage.sizes)}"))
    return (
        f'<g stroke="{colour.line}" stroke-width="0.8" '
        f'stroke-linejoin="round" data-name="{escape(page.text(name))}">'
        f"<title>{hint}</title>{paths}</g>"
    )


def _labels(
    stages: list[Stage], cuboids: list[_Cuboid], page: Page
) -> tuple[list[str], float, float]:
    """Return the slanted labels, how far down they reach, and how far they overhang the left."""
    base = max(cuboid.foot for cuboid in cuboids) + 12
    labels, bottom, overhang = [], base, 0.0
    for at, (stage, cuboid) in enumerate(zip(stages, cuboids)):
        name = stage.name + (f" ×{stage.item.repeat}" if stage.item.repeat > 1 else "")
        while len(name) > _LONGEST_NAME and "." in name:  # the end of a path says most
            name = name.partition(".")[2]
        name = page.text(name)
        is_new = at == 0 or stage.shape != stages[at - 1].shape
        shape = page.text(" " + shape_text(stage.sizes[1:] or stage.sizes)) if is_new else ""
        length = _LETTER * len(name + shape)
        bottom = max(bottom, base + length * 0.8)
        overhang = max(overhang, length * 0.65 - cuboid.middle)
        labels.append(
            f'<path d="M{cuboid.middle:.1f} {cuboid.foot + 3:.1f}V{base - 6:.1f}" stroke="#cbd5e1" '
            'stroke-dasharray="2 2"/>'
            f'<text transform="translate({cuboid.middle + 3:.1f} {base:.1f}) rotate(-50)" '
            'text-anchor="end">'
            f'<tspan fill="#64748b">{escape(name)}</tspan><tspan '
            f'font-weight="bold">{escape(shape)}</tspan></text>'
        )
    return labels, bottom, overhang
