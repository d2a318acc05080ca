"""Each step knows its line, and a layer of the user's keeps the ops inside it."""

import inspect
import json
import pickle

import pytest
import torch
from torch import nn

import summarize
from tests.models import small_transformer, summary


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(8, 3))

    def forward(self, x):
        halves = x.view(-1, 2, 8)
        return halves.mean(1) @ self.weight


def doubled(x):
    return torch.cat([x, x], dim=1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.scale = nn.Sequential(nn.Linear(4, 8), nn.ReLU()), Scale()

    def forward(self, x):
        x = self.stem(x)
        x = doubled(x)
        return self.scale(x).relu()


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return f"test_locations.py:{first + [words in line for line in lines].index(True)}"


@pytest.mark.parametrize("options", [{}, {"tracer": "hooks"}, {"execute": True}])
def test_each_step_has_the_line_of_the_users_that_took_it(options):
    assert {node.name: node.location for node in summary(Net(), (5, 4), **options).nodes} == {
        "x": line_of(Net, "def forward"),
        "stem.0": line_of(Net, "self.stem(x)"),
        "stem.1": line_of(Net, "self.stem(x)"),
        "cat": line_of(doubled, "torch.cat"),
        "scale": line_of(Net, "self.scale(x)"),
        "relu": line_of(Net, "self.scale(x)"),
        "output": line_of(Net, "def forward"),
    }


def test_without_an_input_too():
    nodes = {node.name: node for node in summary(Net()).nodes}
    assert nodes["cat"].location == line_of(doubled, "torch.cat")


def test_a_layer_of_the_users_keeps_its_ops():
    nodes = {node.name: node for node in summary(Net(), (5, 4)).nodes}
    assert [
        (op.type, op.outputs[0].shape, op.sources, op.location) for op in nodes["scale"].ops
    ] == [
        ("view", (5, 2, 8), ("cat",), line_of(Scale, "x.view")),
        ("mean", (5, 8), ("scale.view",), line_of(Scale, "halves.mean")),
        ("matmul", (5, 3), ("scale.mean",), line_of(Scale, "halves.mean")),
    ]
    assert [op.macs for op in nodes["scale"].ops] == [0, 0, 5 * 8 * 3]
    assert (nodes["relu"].sources, nodes["stem.0"].ops) == (("scale",), ())


def test_the_users_line_comes_before_a_librarys_and_that_before_torchs():
    resnet = pytest.importorskip("torchvision.models").resnet18

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = resnet()

        def forward(self, x):
            return self.backbone(x)

    def files(model, size):
        return {node.line.file for node in summary(model, size).nodes}

    assert files(Wrapper(), (2, 3, 32, 32)) == {"test_locations.py"}
    assert files(resnet(), (2, 3, 32, 32)) == {"resnet.py"}
    assert files(small_transformer(), (1, 4, 64)) == {"transformer.py"}


def test_lines_and_ops_are_saved_without_a_folder_or_code(tmp_path):
    s = summary(Net(), (5, 4))
    s.save(tmp_path / "net.json")
    assert summarize.load(tmp_path / "net.json").nodes == s.nodes
    saved = json.loads(s.render("json"))["nodes"]
    assert [node["location"] for node in saved] == [node.location for node in s.nodes]
    for shared in (s.render("json"), s.render("html"), str(pickle.dumps(s))):
        assert "tests/capture" not in shared
        assert "self.stem(x)" not in shared
