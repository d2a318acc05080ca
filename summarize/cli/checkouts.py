"""Summarize targets from several versions of one project.

Python imports a module only once, so each version is loaded in a process of its own.
"""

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

from summarize.cli.output import error_text
from summarize.cli.summaries import TargetSummary
from summarize.loaders.target import Target

Job = Callable[[Target], list[TargetSummary]]
# The child process imports summarize from where we did, and is then given its own `sys.path`.
_CHILD_CODE = (
    "import sys; sys.path[0] = sys.argv[1]; "
    "from summarize.cli.checkouts import child_main; child_main()"
)


def in_subprocess(
    job: Job, target: Target, cwd: Path, first_paths: Sequence[Path] = ()
) -> list[TargetSummary]:
    """Return `job(target)`, run in another process whose imports try `first_paths` first."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "job.pickle")  # holds the job, and then its result
        sys_path = [*map(str, first_paths), *map(os.path.abspath, sys.path)]
        file.write_bytes(pickle.dumps((job, target, sys_path)))
        command = [sys.executable, "-c", _CHILD_CODE, str(Path(__file__).parents[2]), str(file)]
        if status := subprocess.run(command, cwd=cwd, stdout=2, check=False).returncode:
            raise RuntimeError(f"the process for {target} ended with status {status}")
        result: list[TargetSummary] | str = pickle.loads(file.read_bytes())
    if isinstance(result, str):
        raise ValueError(f"{target}: {result}")
    return result


def child_main() -> None:
    """Run the job that `in_subprocess` pickled. Write back its result, or the text of its error."""
    file = Path(sys.argv[2])
    job, target, sys.path[:] = pickle.loads(file.read_bytes())
    try:
        result = job(target)
    except (Exception, SystemExit) as error:
        result = error_text(error)
    file.write_bytes(pickle.dumps(result))


def at_revision(job: Job, target: Target, revision: str) -> list[TargetSummary]:
    """Return `job(target)`, run in another process on the files of a git revision.

    The files are checked out into a temporary folder. The repository and its index are not touched.
    """
    repo = Path(_git("rev-parse", "--show-toplevel")).resolve()
    if target.path:
        if not target.path.is_relative_to(repo):
            raise ValueError(f"--base needs a target in this repository, and {target} is not")
        target = target._replace(source=os.path.relpath(target.path))
    with tempfile.TemporaryDirectory() as scratch:
        copy, index = Path(scratch, "files").resolve(), str(Path(scratch, "index"))
        _git("-C", str(repo), "read-tree", "--end-of-options", revision, GIT_INDEX_FILE=index)
        _git("-C", str(repo), "checkout-index", "--all", f"--prefix={copy}/", GIT_INDEX_FILE=index)
        # An editable install points into the working tree, so each such path is sent to the copy.
        paths = [Path(entry).resolve() for entry in (".", *sys.path, str(repo), f"{repo}/src")]
        paths = [copy / path.relative_to(repo) for path in paths if path.is_relative_to(repo)]
        cwd = paths[0]
        cwd.mkdir(parents=True, exist_ok=True)
        try:
            return in_subprocess(partial(_refuse_working_tree, repo, job), target, cwd, paths)
        except ValueError as error:
            raise ValueError(f"at {revision}, {error}") from None


def _refuse_working_tree(working_tree: Path, job: Job, target: Target) -> list[TargetSummary]:
    """Run the job, unless the revision lacks the target's package and today's would be imported."""
    if target.kind == "code" and not target.path:
        from summarize.process.libraries import is_library_file

        package = target.source.partition(".")[0]
        file = getattr(importlib.util.find_spec(package), "origin", None)
        if file and Path(file).is_relative_to(working_tree) and not is_library_file(file):
            raise ValueError(f"there is no module {package}")
    return job(target)


def _git(*words: str, **variables: str) -> str:
    done = subprocess.run(
        ["git", *words], env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise ValueError(f"--base: git says: {done.stderr.strip().removeprefix('fatal: ')}")
    return done.stdout.removesuffix("\n")
