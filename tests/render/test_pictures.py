"""Pictures for papers, measured in Graphviz's own layout."""

import json
import subprocess
import warnings
from xml.etree import ElementTree

import pytest
from torch import nn

from examples.cnn import Net
from examples.unet import UNet
from tests.models import Residual, small_transformer, summary

SVG = "{http://www.w3.org/2000/svg}"


def laid_out(source, dot):
    done = subprocess.run([dot, "-Tjson"], input=source.encode(), capture_output=True, check=True)
    return json.loads(done.stdout)


def crossed_words(source, dot):
    """The lines of text that some edge runs through."""
    picture = laid_out(source, dot)
    points = []
    for curve in (c for edge in picture["edges"] for c in edge["_draw_"] if c["op"] == "b"):
        for at in range(0, len(curve["points"]) - 1, 3):
            for t in (step / 20 for step in range(21)):
                weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
                axes = zip(*curve["points"][at : at + 4])
                points.append([sum(w * c for w, c in zip(weights, axis)) for axis in axes])
    labels = [part.get("_ldraw_", []) for part in (*picture["objects"], *picture["edges"])]
    return [
        text["text"]
        for label in labels
        for text in label
        if text["op"] == "T"
        and any(
            abs(x - text["pt"][0]) < text["width"] / 2 - 1 and 0 < y - text["pt"][1] < 6
            for x, y in points
        )
    ]


def test_a_crossed_label_would_be_noticed(need):
    source = 'digraph { a -> b; subgraph cluster_0 { label="a rather long name"; b } }'
    assert crossed_words(source, need("dot")) == ["a rather long name"]


@pytest.mark.parametrize("direction", ["TB", "LR"])
@pytest.mark.parametrize(
    ("build", "size"),
    [(UNet, (1, 3, 32, 32)), (Net, (1, 3, 8, 8)), (small_transformer, (1, 3, 64))],
)
def test_no_edge_crosses_a_word_and_the_main_line_is_straight(build, size, direction, need):
    source = summary(build(), size).render("dot", direction=direction)
    assert crossed_words(source, need("dot")) == []
    picture = laid_out(source, need("dot"))
    across = [float(x.get("pos", "0,0").split(",")[direction == "LR"]) for x in picture["objects"]]
    main_line = [edge for edge in picture["edges"] if "weight" in edge]
    assert len(main_line) > 5
    assert max(abs(across[edge["tail"]] - across[edge["head"]]) for edge in main_line) <= 1


@pytest.mark.parametrize("format", ["dot", "mermaid", "graph"])
def test_windows(format):
    model = nn.Sequential(
        nn.Conv2d(1, 1, (1, 7), 2), nn.MaxPool2d(3, 1), nn.Conv2d(1, 1, 1, (1, 2))
    )
    text = summary(model, (1, 1, 16, 16)).render(format, width=100)
    assert all(window in text for window in ("1×7, stride 2", "3×3", "1×1, stride 1×2"))


@pytest.mark.parametrize("format", ["dot", "mermaid", "volumes"])
def test_titles(format):
    s = summary(Net(), (1, 3, 8, 8))
    assert "Figure 1" in s.render(format, title="Figure 1")
    assert "Net" in s.render(format, title=True)
    assert not any("Net" in s.render(format, title=nothing) for nothing in ("", None, False))


@pytest.mark.parametrize("depth", [None, 1, 4])
def test_volumes_have_one_block_a_stage(depth):
    def stage(width):
        body = [nn.Sequential(nn.Conv2d(2 * width, 2 * width, 1), nn.ReLU()) for _ in range(2)]
        return nn.Sequential(nn.Conv2d(width, 2 * width, 2, 2), *body)

    s = summary(nn.Sequential(nn.Sequential(*map(stage, (1, 2, 4)))), (1, 1, 16, 16), depth=depth)
    blocks = ElementTree.fromstring(s.render("volumes")).iter(f"{SVG}title")
    shapes = [block.text.split()[-1] for block in blocks]
    assert shapes == ["1×1×16×16", "1×2×8×8", "1×4×4×4", "1×8×2×2"]


def test_mermaid_keeps_within_its_limits_or_says_so():
    s = summary(nn.Sequential(*(Residual() for _ in range(200))), (1, 8), fold=False, depth=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        chart = s.render("mermaid")
    assert (chart.count("-->"), "Some modules are closed" in chart) == (201, True)
    flat = summary(nn.Sequential(*(nn.ReLU() for _ in range(501))), (1, 8), fold=False)
    with pytest.warns(UserWarning, match="500 edges"):
        assert "%% This chart is beyond" in flat.render("mermaid")
