"""Targets from several versions of one project. Each gets a process, and so its own code."""

from __future__ import annotations

import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from summarize.cli.advice import message_for
from summarize.cli.summaries import Row
from summarize.loaders.target import Target

Work = Callable[[Target], list[Row]]
# The other process finds summarize where we did, and is then given its search path.
_WORKER = (
    "import sys; sys.path[0] = sys.argv[1]; from summarize.cli.checkouts import serve; serve()"
)


def apart(work: Work, target: Target, folder: Path, paths: Sequence[Path] = ()) -> list[Row]:
    """Do the work in another process, in that folder. Imports try `paths` first."""
    with tempfile.TemporaryDirectory() as scratch:
        letter = Path(scratch, "letter")
        search = [*map(str, paths), *map(os.path.abspath, sys.path)]
        letter.write_bytes(pickle.dumps((work, target, search)))
        command = [sys.executable, "-c", _WORKER, str(Path(__file__).parents[2]), str(letter)]
        if status := subprocess.run(command, cwd=folder, stdout=2, check=False).returncode:
            raise RuntimeError(f"the process for {target} ended with status {status}")
        answer: list[Row] | str = pickle.loads(letter.read_bytes())
    if isinstance(answer, str):
        raise ValueError(f"{target}: {answer}")
    return answer


def serve() -> None:
    """The other end of `apart`."""
    letter = Path(sys.argv[2])
    work, target, sys.path[:] = pickle.loads(letter.read_bytes())
    try:
        answer = work(target)
    except (Exception, SystemExit) as error:
        answer = message_for(error)
    letter.write_bytes(pickle.dumps(answer))


def at_revision(work: Work, target: Target, revision: str) -> list[Row]:
    """The same among the files of a git revision. The repository and its index are not touched."""
    here = Path(_git("rev-parse", "--show-toplevel")).resolve()
    if target.path:
        if not target.path.is_relative_to(here):
            raise ValueError(f"--base needs a target in this repository, and {target} is not")
        target = target._replace(place=os.path.relpath(target.path))
    with tempfile.TemporaryDirectory() as scratch:
        top, index = Path(scratch, "files").resolve(), str(Path(scratch, "index"))
        _git("-C", str(here), "read-tree", "--end-of-options", revision, GIT_INDEX_FILE=index)
        _git("-C", str(here), "checkout-index", "--all", f"--prefix={top}/", GIT_INDEX_FILE=index)
        # An editable install points into the working tree.
        ours = [Path(entry).resolve() for entry in (".", *sys.path, f"{here}", f"{here}/src")]
        theirs = [top / path.relative_to(here) for path in ours if path.is_relative_to(here)]
        theirs[0].mkdir(parents=True, exist_ok=True)
        try:
            return apart(partial(_unless_from, here, work), target, theirs[0], theirs)
        except ValueError as error:
            raise ValueError(f"at {revision}, {error}") from None


def _unless_from(working_tree: Path, work: Work, target: Target) -> list[Row]:
    if target.kind == "code" and not target.path:
        from summarize.process.libraries import is_library_file

        package = target.place.partition(".")[0]
        file = getattr(importlib.util.find_spec(package), "origin", None)
        if file and Path(file).is_relative_to(working_tree) and not is_library_file(file):
            raise ValueError(f"there is no module {package}")
    return work(target)


def _git(*words: str, **variables: str) -> str:
    done = subprocess.run(
        ["git", *words], env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise ValueError(f"--base: git says: {done.stderr.strip().removeprefix('fatal: ')}")
    return done.stdout.removesuffix("\n")
