"""How a summary behaves in a script, at a prompt and on a terminal."""

import code
import dataclasses
import io
import os
import re
import subprocess
import sys

import pytest
from rich.console import Console
from torch import nn

import summarize
from tests.conftest import ROOT
from tests.models import Residual, summary


def test_a_summary_is_immutable_plain_data():
    s = summary(Residual(), (2, 8))
    with pytest.raises(dataclasses.FrozenInstanceError):
        s.params = 0
    assert list(s) == ["", "fc", "act"]
    assert (s["fc"].type, s["fc"].params, s["fc"].macs) == ("Linear", 72, 128)
    assert [(node.kind, node.type, node.module) for node in s.nodes[2:4]] == [
        ("layer", "ReLU", "act"),
        ("op", "add", ""),
    ]
    with pytest.raises(KeyError, match="try 'fc'"):
        s["fcc"]


@pytest.mark.parametrize("line", ["summary(model, (1, 2))", "s = summary(model, (1, 2))"])
def test_it_prints_once_at_a_prompt(line, capsys):
    code.InteractiveConsole({"summary": summarize.summary, "model": nn.Linear(2, 2)}).push(line)
    assert capsys.readouterr().out.count("Parameters") == 1


@pytest.mark.parametrize(
    "size",
    ["(1, 2)", "(1, 2) if model else None", "tuple(n for n in (1, 2))", "[n for n in (1, 2)]"],
)
@pytest.mark.parametrize("line", ["print(summary(model, {}))", "str(summary(model, {}))"])
def test_it_prints_once_in_a_script(line, size, capsys):
    exec(line.format(size), {"summary": summarize.summary, "model": nn.Linear(2, 2)})
    assert capsys.readouterr().out.count("Parameters") == 1


def test_a_rich_console_shows_it_at_its_own_width():
    console = Console(file=io.StringIO(), width=60)
    s, report = summary(Residual(), (2, 8)), summarize.training_memory(Residual(), (2, 8))
    console.print(s, report)
    lines = [line.rstrip() for line in console.file.getvalue().splitlines()]
    assert lines == [*s.render(width=60).splitlines(), *report.render(width=60).splitlines()]


def test_a_table_names_the_columns_that_it_has_no_room_for():
    columns = ["output", "input", "params", "macs", "memory", "settings"]
    text = summary(Residual(), (2, 8), columns=",".join(columns)).render(width=40)
    assert re.search(r"no room for the column .*settings", " ".join(text.split()))


@pytest.mark.parametrize(
    ("variables", "coloured", "ascii"),
    [
        ({}, False, False),
        ({"FORCE_COLOR": "1"}, True, False),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False, False),
        ({"encoding": "cp1252"}, False, True),
    ],
)
def test_colour_and_glyphs_suit_the_stream(variables, coloured, ascii, monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"TERM": "xterm", **variables}.items():
        monkeypatch.setenv(name, value)
    stream = io.TextIOWrapper(io.BytesIO(), variables.get("encoding", "utf-8"))
    monkeypatch.setattr(sys, "stdout", stream)
    summarize.summary(Residual(), (1, 8))
    printed = stream.buffer.getvalue()
    assert (printed.count(b"Parameters"), b"\x1b[" in printed, printed.isascii()) == (
        1,
        coloured,
        ascii,
    )


def test_the_common_path_imports_neither_dynamo_nor_sympy():
    program = """
import sys, summarize, torch
from torch.nn import functional
from tests.models import Fn
from examples import cnn, text_reader, transformer, unet
summarize.summary(cnn.Net(), (2, 3, 8, 8))
summarize.summary(unet.UNet((4,)), (2, 3, 8, 8))
summarize.summary(text_reader.TextReader().features, (2, 1, 32, 8))
def by_hand(_, x):
    scores = functional.normalize(x) @ x.flip(1).mT * torch.ones(4, 4).tril()
    x = scores.softmax(-1).cumsum(-1) @ x.repeat(1, 1, 2) / x.std(-1, keepdim=True)
    return functional.pad(x[None], (1, 1, 1, 1), "reflect").topk(2), (x > 0).any(), x.argmax()
summarize.summary(Fn(by_hand), (2, 4, 8))
summarize.summary(torch.nn.TransformerEncoderLayer(8, 2, 8), (3, 2, 8))
print([name for name in ("torch._dynamo", "sympy") if name in sys.modules])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=os.environ)
    assert printed.splitlines()[-1] == b"[]"
