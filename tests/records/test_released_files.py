"""Files in data/ were written by the commits that name their folders. They always open whole."""

import json
import pickle
import subprocess
import sys

import pytest

import summarize
from tests.conftest import ROOT

STORED = ROOT / "tests" / "data"
RELEASES = ["d79dfb4", "b9e5912"]
# Parameters, MACs and steps. The small model is Conv2d(1, 2, 3) and Linear(8, 3) on 2×1×4×4.
FIGURES = {
    "d79dfb4/forward": (38_474, 38_633_792, 21),
    "d79dfb4/scan": (20 + 27 + 5, 2 * (2 * 72 + 3 * 24), 9),  # backward too, but not to the input
    "d79dfb4/backward": (20 + 27, None, 11),
    "d79dfb4/no_input": (20 + 27, None, 6),
    "b9e5912/forward": (38_474, 38_633_792, 21),
    "b9e5912/scan": (20 + 27, 2 * (2 * 72 + 3 * 24), 9),
    "b9e5912/axes": (20 + 27, 72 + 24, 6),
    "b9e5912/no_input": (20 + 27, None, 6),
}


def unpickle(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def holds(new, old):
    """Whether a JSON value says all that an older one did."""
    if isinstance(old, dict):
        return all(key == "version" or holds(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", FIGURES)
def test_a_summary_opens_whole(name):
    stored = STORED / f"{name}.json"
    for s in (summarize.load(stored), unpickle(name)):
        assert (s.params, s.macs, len(s.nodes)) == FIGURES[name]
        assert holds(json.loads(s.render("json")), json.loads(stored.read_text()))
        assert f"{s.params:,}" in s.render("html")
        saved = json.loads(stored.read_text())
        assert s.notes == tuple(saved.get("notes", ()))
        assert [n.location for n in s.nodes] == [n.get("location", "") for n in saved["nodes"]]


def test_a_pickle_opens_in_a_new_process_without_torch():
    program = (
        "import pickle, sys; print(repr(pickle.load(sys.stdin.buffer)), 'torch' in sys.modules)"
    )
    stored = (STORED / "d79dfb4" / "forward.pickle").read_bytes()
    printed = subprocess.check_output(
        [sys.executable, "-Xutf8", "-c", program], input=stored, cwd=ROOT
    )
    assert b"conv: Conv2d" in printed  # it was made with format="tree"
    assert printed.endswith(b"False\n")


@pytest.mark.parametrize("release", RELEASES)
def test_other_results_open(release):
    results = unpickle(f"{release}/other_results")
    assert results["torchinfo"].total_params == 47
    assert str(results["torchinfo"]).isascii() == (release == "d79dfb4")  # as each was asked to be
    assert (results["error"].module, results["error"].partial.params) == ("3", 47)
    assert (results["module"].params, results["module"].calls[0].inputs[0].shape[1]) == (896, 3)
    assert (results["memory"].weight_bytes, "Peak" in str(results["memory"])) == (4 * 47, True)
    assert {"d79dfb4": "+3 params", "b9e5912": "+9 params"}[release] in str(results["diff"])


def test_results_that_the_second_release_added_open():
    results = unpickle("b9e5912/other_results")
    assert results["formula"](B=3) == 3 * (72 + 24)
    assert all(word in str(results["comparison"]) for word in ("three", "four", "47", "56"))
    assert results["node"] == results["scan"].summary.first_nonfinite
    assert results["node"].location == "train.py:2: model(x).sub(100).log().sum().backward()"
