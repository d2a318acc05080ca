"""What a CI job or a shell script relies on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch import nn

import summarize
from summarize.records.units import parse_count
from tests.conftest import ROOT

NET = f"{ROOT / 'examples' / 'cnn.py'}:Net"  # 38,474 parameters; 38,633,792 MACs at 1x3x64x64
MARKERS = "<!-- summarize -->\n<!-- /summarize -->\n"


def checkout(folder, width, imports="from pkg.sizes import WIDTH", is_package=True):
    package = Path(folder, "pkg")
    package.mkdir(parents=True, exist_ok=True)
    if is_package:
        (package / "__init__.py").touch()
    (package / "sizes.py").write_text(f"WIDTH = {width}\n")
    (package / "net.py").write_text(
        f"from torch import nn\n{imports}\nprint('hello')\nNet = lambda: nn.Linear(8, WIDTH)\n"
    )


def git(*words):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *settings, *words], text=True)


@pytest.fixture
def shell(tmp_path):
    summarize.summary(nn.Linear(2, 2), (1, 2), verbose=False).save(tmp_path / "s.json")
    (tmp_path / "README.md").write_text(MARKERS)

    def run(line):
        line = line.replace("SUMMARIZE", f"PYTHONPATH={ROOT} {sys.executable} -m summarize")
        return subprocess.check_output(["bash", "-c", line], cwd=tmp_path, text=True)

    return run


@pytest.mark.parametrize(
    "layout", [{}, {"is_package": False}, {"imports": "from .sizes import WIDTH"}], ids=str
)
def test_each_checkout_has_its_own_code(command, monkeypatch, layout):
    checkout("old", 2, **layout)
    checkout("new", 5, **layout)
    monkeypatch.chdir("new")
    _, out, _ = command(
        "diff", "../old/pkg/net.py:Net", "pkg/net.py:Net", "-i", "1x8", "-f", "json"
    )
    assert [(c["params"], c["macs"]) for c in json.loads(out)["changes"]] == [(27, 24)]


def test_a_git_revision(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git("init", "-q")
    git("commit", "-qm", "Before the package", "--allow-empty")
    checkout("src", 2)
    git("add", "src")
    git("commit", "-qm", "Narrow")
    checkout("src", 50)
    state = git("status", "--porcelain", "--untracked-files=no")
    installed = "env PYTHONPATH=$PWD/src:" + str(ROOT)
    python = f"{installed} {sys.executable} -m summarize diff --base"
    assert "+432" in shell(f"{python} HEAD pkg.net:Net")
    assert "+432" in shell("cd src; SUMMARIZE diff --base HEAD $PWD/pkg/net.py:Net")
    assert "at HEAD~, pkg.net:Net: there is no module pkg" in shell(
        f"! {python} HEAD~ pkg.net:Net 2>&1"
    )
    assert "nowhere" in shell("! SUMMARIZE diff --base nowhere s.json 2>&1")
    assert git("status", "--porcelain", "--untracked-files=no") == state


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("25M", 25e6),
        ("4G", 4e9),
        ("7b", 7e9),
        ("1.5e9", 15e8),
        ("1,500", 1500),
        ("4.1 GMACs", 41e8),
    ],
)
def test_counts(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--max-params 38474 --max-macs 39M --max-memory 1MiB", 0, ""),
        ("--max-params 38k", 1, "38,474, over --max-params 38,000 by 474 (1.2%)"),
        ("--max-macs 0.03G", 1, "by 8,633,792"),
        ("--max-memory 500KiB", 1, "over --max-memory 500 KiB"),
        ("--train --max-memory 1MiB", 1, "the step takes"),
        ("--max-params lots", 2, "not a count"),
    ],
)
def test_budgets(command, options, status, words):
    found, _, err = command(NET, "-i", "1x3x64x64", *options.split())
    assert (found, words in err, bool(err)) == (status, True, bool(words))


def test_a_log_has_the_notes_that_a_budget_rests_on(command):
    Path("solve.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n"
        "    forward = lambda self, x: torch.linalg.solve_triangular(x, x, upper=True)"
    )
    status, out, err = command("solve.py:Net", "-i", "4x4", "--max-macs", "1G", "-o", os.devnull)
    assert (status, out) == (0, "")
    assert "may yet be exceeded" in err
    assert "linalg_solve_triangular" in err


def test_a_budget_that_cannot_be_checked_does_not_pass(command):
    status, _, err = command(NET, "--max-macs", "1G")
    assert (status, "give -i" in err) == (2, True)


@pytest.mark.parametrize(
    ("options", "status"),
    [("--update README.md --check", 1), ("--max-params 1", 1), ("--focus nothing", 2), ("", 0)],
)
def test_the_status_survives_a_closed_pipe(shell, tmp_path, options, status):
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "summarize", "s.json", *options.split()]
    settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    assert subprocess.call(words, stdout=writer, stderr=writer, **settings) == status
    os.close(writer)


@pytest.mark.parametrize(("stream", "number"), [("/dev/stdout", 1), ("/dev/fd/3", 3)])
def test_a_stream_is_written_to_and_not_replaced(shell, stream, number):
    save = f"SUMMARIZE s.json -f edges -o {stream}"
    lines = shell(f"(echo a >&{number}; {save}; echo z >&{number}) {number}> log; cat log").split()
    assert (lines[0], lines[1], lines[-1]) == ("a", "input", "z")


def test_updates_at_once_all_land(shell, tmp_path):
    readme = tmp_path / "README.md"
    readme.write_text("".join(MARKERS.replace("e -->\n<", f"e: {n} -->\n<") for n in range(8)))
    shell("for n in $(seq 0 7); do SUMMARIZE s.json --update README.md --name $n & done; wait")
    assert readme.read_text().count("Parameters") == 8


@pytest.mark.skipif(os.getuid() != 0, reason="only root can write another's file")
def test_a_readme_keeps_its_owner(shell, tmp_path):
    os.chown(tmp_path / "README.md", 1234, 5678)
    assert shell("SUMMARIZE s.json --update README.md; stat -c %u:%g README.md") == "1234:5678\n"


def test_compare_models_and_sizes(command):
    Path("two.py").write_text(
        "from torch import nn\nA = nn.Linear(4, 2)\nB = nn.Linear(4, 3)\nC = nn.Bilinear(4, 4, 1)"
    )

    def rows(*words):
        lines = command("compare", *words, "-f", "csv")[1].splitlines()[1:]
        return [(cells[0], cells[1], int(cells[6])) for cells in (x.split(",") for x in lines)]

    assert rows("two.py:A", "two.py:B", "-i", "1x4", "-i", "5x4") == [
        *[("A", "1x4", 8), ("A", "5x4", 40), ("B", "1x4", 12), ("B", "5x4", 60)]
    ]
    assert [row[1] for row in rows("two.py:C", "-i", "1x4", "-i", "1x4")] == ["1x4 1x4"]
    words = "compare two.py:A two.py:B -i 1x4 --columns flops --extra Loss=-0.250,".split()
    assert command(*words)[1].split() == "Model FLOPs Loss A 16 -0.250 B 24".split()


def test_an_option_with_several_values(command):
    Path("wide.py").write_text(
        "from torch import nn\ndef A(d, bias=False): return nn.Linear(4, d, bias)\nB = A"
    )

    def rows(words):
        lines = command("compare", *words.split(), "-f", "csv")[1].splitlines()[1:]
        return [(cells[0], int(cells[6])) for cells in (x.split(",") for x in lines)]

    both = "--arg d=3 --arg d=5 -i 1x4"
    assert rows(f"wide.py:A {both}") == [("A d=3", 12), ("A d=5", 20)]
    assert rows(f"wide.py:A wide.py:A {both}") == [("A d=3", 12), ("A d=5", 20)]
    assert [row[0] for row in rows(f"wide.py:A wide.py:B {both}")][1:3] == ["A d=5", "B d=3"]
    assert rows(f"wide.py:A {both} --arg bias=true --arg bias=false")[1] == ("A d=5 bias=False", 20)
    assert rows("wide.py:A --arg d=3 -i Bx4 --axis B=2 --axis B=7") == [("A", 24), ("A", 84)]
    assert "+8 (+66.7%)" in command("diff", "wide.py:A", *both.split())[1]
    for words, cause in {
        f"wide.py:A {both}": "--arg d has 2 values",
        f"wide.py:A {both} --train": "--arg d has 2 values",
        f"diff wide.py:A {both} --arg d=7": "two sides",
        f"compare wide.py:A {both} --arg d=7 --arg bias=1 --arg bias=0": "d has 3 and bias has 2",
        "compare wide.py:A --lora 4 --lora 8": "one value",
    }.items():
        status, _, err = command(*words.split())
        assert status == 2
        assert cause in err


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("", "Give -i to see"),
        ("-i 1x4", "as in -i input2=1x128"),
        ("--train", "as in -i 32x3x224x224"),
        (
            "-i 1x4 -i 1x4 --train --shard fsdp",
            "--shard fsdp needs the number of GPUs, such as --gpus",
        ),
        ("--fit T4", "--fit --gpu NAME"),
    ],
)
def test_advice_is_in_flags(command, options, advice):
    Path("pair.py").write_text("from torch import nn\nPair = nn.Bilinear(4, 4, 1)")
    _, out, err = command("pair.py:Pair", *options.split())
    assert advice in out + err
    assert "input_size" not in out + err
