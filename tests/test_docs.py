"""The examples run, and the output shown in the manual is real. UPDATE_GOLDEN=1 rewrites it."""

import os
import re
import runpy
import shlex
import shutil
import subprocess

import pytest
import torch

from summarize.cli import main
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
WRITTEN_WITH = "2.14"
EXAMPLE = re.compile(r"```(python|console)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.DOTALL)


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"Compute +[\d,]+ MACs|3 findings|fails here", capsys.readouterr().out)


def is_alike(shown, printed):
    """Whether two timed tables have the same layers. Times, and rows that rest on them, vary."""
    layers = [re.findall(r"^[○●│├─╯ ]+([a-z]\S*)", text, re.MULTILINE) for text in (shown, printed)]
    return layers[0][:8] == layers[1][:8] != [] and " Time\n" in printed


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    return {*names, *(f"{name}-1" for name in names if names.count(name) > 1)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, capsys, monkeypatch, tmp_path):
    for library in ("timm", "tensorboard", "torchvision", "pygraphviz", "peft", "pandas"):
        pytest.importorskip(library)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "README.md").write_text("<!-- summarize -->\n<!-- /summarize -->\n")
    monkeypatch.chdir(tmp_path)
    for words in ("init -b main", "add .", "-c user.name=a -c user.email=a@b commit -m start"):
        subprocess.run(["git", *words.split()], check=True, capture_output=True)
    monkeypatch.setenv("COLUMNS", "80")
    scope = {"__name__": "example"}

    def run(match):
        language, code, shown = match.groups()
        if language == "python":
            exec(compile(code, "example.py", "exec"), scope)
        fails = False
        for line in code.splitlines() if language == "console" else ():
            status = int(line.partition("# exits with ")[2] or 0)
            assert main(shlex.split(line.removeprefix("$ summarize "), comments=True)) == status
            fails |= bool(status)
        out, err = capsys.readouterr()
        printed = out + err if fails else out
        if shown is None or ("time=True" in code and shown and is_alike(shown, printed)):
            return match[0]
        return f"```{language}\n{code}```\n\n```text\n{printed}```\n"

    text = page.read_text(encoding="utf-8")
    real = EXAMPLE.sub(run, text)
    if os.environ.get("UPDATE_GOLDEN"):
        page.write_text(text := real, encoding="utf-8")
    quotes_torch = page.name == "make-it-fit.md"
    if text != real and quotes_torch and not torch.__version__.startswith(WRITTEN_WITH):
        pytest.skip(f"the page shows the memory of torch {WRITTEN_WITH}, not of this one")
    assert text == real


def test_the_reference_is_current():
    from docs import make_reference

    assert make_reference.PAGE.read_text(encoding="utf-8") == make_reference.reference()


def test_the_gallery_is_current():
    pytest.importorskip("transformers")
    from benchmarks import showcase
    from docs import make_gallery

    assert not make_gallery.update_text(showcase.summary_of("llama3"), check=True)
