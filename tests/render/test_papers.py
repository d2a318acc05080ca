"""Comparisons, data frames, and files that hold what their suffix says."""

import csv
import io
import json
import resource
import signal
import subprocess

import pytest
import torch
from torch import nn

import summarize
from examples.cnn import Net
from tests.models import Fn, small_transformer


def quiet(model, *args, **options):
    return summarize.summary(model, *args, verbose=False, **options)


def tied():
    model = Fn(
        lambda m, x: m.head(m.body(m.words(x))) @ m.scale,
        words=nn.Embedding(9, 8),
        body=nn.TransformerEncoderLayer(8, 2, 16),
        head=nn.Linear(8, 9),
        scale=nn.Parameter(torch.ones(9, 2)),
    )
    model.head.weight, model.again = model.words.weight, model.body
    return model


@pytest.mark.parametrize("view", [{}, {"depth": 0}, {"depth": 1}, {"focus": "body"}], ids=str)
def test_own_figures_add_up(view):
    model = tied()
    rows = list(csv.DictReader(io.StringIO(quiet(model, (1, 5)).render("csv", **view))))
    real = sum(p.numel() for p in model.get_submodule(view.get("focus", "")).parameters())
    assert sum(int(row["own_params"]) for row in rows) == real
    assert sum(int(row["own_macs"]) for row in rows) == int(rows[0]["macs"]) > 0


def test_a_data_frame():
    pytest.importorskip("pandas")
    frame = quiet(Net(), (1, 3, 64, 64)).to_pandas()
    assert len(frame) == len(list(Net().modules()))
    assert frame.groupby("type").own_macs.sum()["Linear"] == 320
    assert quiet(Net()).to_pandas().own_macs.isna().all()


@pytest.fixture
def comparison():
    unknown = Fn(lambda _, x: torch.linalg.solve_triangular(x, x, upper=True) @ x)
    summaries = {"=a_1 & <b>|": quiet(nn.Linear(100, 200), (3, 100)), "b": quiet(unknown, (4, 4))}
    return summarize.compare(summaries | {"c": quiet(nn.Linear(2, 2))})


def test_a_comparison_as_a_table(comparison):
    assert comparison.render(width=80).splitlines() == [
        "Model        Input  Params   MACs   Weights  Activations      Peak",
        "=a_1 & <b>|  3×100   20.2k  60.0k  78.9 KiB     2.34 KiB  82.4 KiB",
        "b            4×4         0    ≥64       0 B        128 B     192 B",
        "c            ?           6      ?      24 B            ?         ?",
        "Note  ≥ marks a lower bound: an operator has no formula.",
        "Note  b: MACs are a lower bound: there is no formula for",
        "      `linalg_solve_triangular`. summarize.register_macs adds one.",
        "Note  c: Give input_size to see shapes, MACs and memory.",
    ]
    assert max(map(len, comparison.render(width=45).splitlines())) <= 45


@pytest.mark.parametrize(
    ("suffix", "name", "mark"),
    [
        (".md", r"=a_1 &amp; &lt;b&gt;\|", "≥64"),
        (".tex", r"=a\_1 \& \textless{}b\textgreater{}\textbar{}", r"$\geq$64"),
        (".csv", "'=a_1 & <b>|,3x100,20200,", ",64,128,192,False,"),
    ],
)
def test_a_comparison_in_a_file(comparison, tmp_path, suffix, name, mark):
    comparison.save(path := tmp_path / f"models{suffix}")
    assert name in path.read_text()
    assert mark in path.read_text()


@pytest.fixture(scope="module")
def two():
    return {"small": quiet(nn.Linear(100, 200), (3, 100)), "large": quiet(Net(), (1, 3, 64, 64))}


def test_chosen_columns_and_the_users_own(two):
    extra = {"Top-1": [torch.tensor(76.13), 80], "Data": {"large": "-web-"}}
    table = summarize.compare(two, columns=["top-1", "flops", "params"], extra=extra)
    assert table.render().splitlines() == [
        "Model  Top-1  FLOPs  Params   Data",
        "small  76.13   120k   20.2k",
        "large  80.00  77.3M   38.5k  -web-",
    ]
    assert table.render("latex").splitlines() == [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{tabular}{lrrrr}",
        r"  \toprule",
        r"  Model & Top-1 & FLOPs & Params & Data  \\",
        r"  \midrule",
        r"  small & 76.13 & 120k  & 20.2k  &       \\",
        r"  large & 80.00 & 77.3M & 38.5k  & -web- \\",
        r"  \bottomrule",
        r"\end{tabular}",
    ]


def test_a_comparison_as_raw_figures(two):
    pandas = pytest.importorskip("pandas")
    table = summarize.compare(two, extra={"=Top-1": pandas.Series({"large": 0.8, "small": 0.761})})
    frame = table.to_pandas()
    assert (frame.flops[0], list(frame["=Top-1"])) == (2 * 3 * 100 * 200, [0.761, 0.8])
    assert table.render("csv").splitlines()[0].endswith(",estimated,notes,mode,flops,'=Top-1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["accuracy"]}, "unknown column 'accuracy'; choose from input, params"),
        ({"extra": {"Top-1": [1]}}, "one value a row: 2, and not 1"),
        ({"extra": {"Top-1": {"tiny": 1}}}, "'tiny', but the rows are `small`, `large`"),
        ({"extra": {"Top-1": 76.1}}, "needs a list"),
        ({"extra": {"Top-1": {1, 2}}}, "needs a list"),
        ({"extra": [1, 2]}, "takes a dict"),
        ({"columns": 3}, "must be a list"),
        ({"extra": {"MACs": [1, 2]}}, "another title"),
    ],
)
def test_wrong_columns(two, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        summarize.compare(two, **options)


def test_a_comparison_says_when_the_modes_differ():
    models = {"a": nn.Linear(2, 2), "b": nn.Linear(2, 2).eval()}
    assert "a in train mode; b in eval mode" in summarize.compare(models, (1, 2)).to_markdown()
    assert "\n% The modes differ" in summarize.compare(models, (1, 2)).render("latex")
    assert "mode" not in summarize.compare(models, (1, 2), mode="eval").to_markdown()


def test_a_lower_bound_stays_one_in_an_estimate():
    def forward(_, x):
        return torch.linalg.solve_triangular(x, x, upper=True)[x[0] > 0.5] @ x

    s = quiet(Fn(forward), (4, 4))
    assert ("estimated" in str(s), "Compute     ≥" in str(s)) == (True, True)
    assert "≥" in summarize.compare([s]).render().splitlines()[1]


@pytest.mark.parametrize("name", ["a", "timm:swinv2_large_window12to16_192to256"])
@pytest.mark.parametrize("columns", [None, "params,flops"])
def test_a_comparison_fits_an_article(need, two, tmp_path, name, columns):
    table = summarize.compare(two | {name: quiet(Net().eval())}, columns=columns).render("latex")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text("\n".join([preamble, table, r"\end{document}"]), "utf-8")
    command = [need("pdflatex"), "-interaction=nonstopmode", "t.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log


@pytest.mark.parametrize("given", [{}, "net.py:Net", nn.Sequential(), quiet(nn.ReLU())])
def test_what_cannot_be_compared(given):
    with pytest.raises((TypeError, ValueError), match="compare"):
        summarize.compare(given)


def test_a_diff_says_which_side_a_note_is_about():
    unknown = Fn(lambda _, x: torch.linalg.solve_triangular(x, x, upper=True))
    sure, unsure = quiet(nn.ReLU(), (4, 4)), quiet(unknown, (4, 4))
    assert "After: MACs are a lower bound" in summarize.diff(sure, unsure).render()
    assert "Note  MACs are a lower bound" in summarize.diff(unsure, unsure).render()


def test_one_edit_to_a_repeated_block_is_one_line():
    before, after = small_transformer(layers=12), small_transformer(layers=12)
    for layer in after.layers:
        layer.norm2 = nn.RMSNorm(layer.linear1.in_features)
    found = summarize.diff(quiet(before), quiet(after))
    biases = 12 * after.layers[0].linear1.in_features
    assert f"~ layers.0–11.norm2 ×12  -{biases:,} params" in found.render()
    assert found.to_markdown().count("RMSNorm") == found.render().count("RMSNorm") == 1
    assert len(json.loads(found.render("json"))["changes"]) == len(found.changes) == 12


@pytest.mark.parametrize("format", ["volumes", "svg", "dot", "png"])
@pytest.mark.parametrize(("suffix", "mark"), [("pdf", b"%PDF"), ("png", b"PNG"), ("svg", b"<svg")])
def test_a_picture_is_what_its_suffix_says(tmp_path, format, suffix, mark):
    pytest.importorskip("vl_convert")
    quiet(nn.Conv2d(3, 8, 3), (1, 3, 8, 8)).save(path := tmp_path / f"net.{suffix}", format)
    assert mark in path.read_bytes()[: 400 if suffix == "svg" else 4]


def test_text_is_what_its_suffix_says(tmp_path):
    s = quiet(nn.Linear(2, 2), (1, 2))
    s.save(tmp_path / "net.md", "mermaid")
    assert (tmp_path / "net.md").read_text().startswith("```mermaid\n")
    for name, format in ("net.json", "csv"), ("net.png", "table"), ("net.txt", "pdf"):
        with pytest.raises(ValueError, match="cannot hold"):
            s.save(tmp_path / name, format)
    assert [path.name for path in tmp_path.iterdir()] == ["net.md"]


def test_a_failed_write_for_tensorboard_raises(tmp_path):
    pytest.importorskip("tensorboard")
    s = quiet(Net(), (1, 3, 64, 64))
    s.to_tensorboard(tmp_path / "imports")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN  # so a full disk is an OSError
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            s.to_tensorboard(tmp_path / "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "run").iterdir())
