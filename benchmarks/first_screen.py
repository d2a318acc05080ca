"""Check that the default table is complete at 80 columns, on whole model zoos.

    python -m benchmarks.first_screen timm|transformers [NAME ...]

It must take at most 64 lines, have Output, Params, MACs and Activations, and cut no row's name.
At 100 columns it must have Input too.
"""

import functools
import sys

from benchmarks import zoo
from summarize import ForwardError, summary


def faults(s):
    """What is wrong with a summary's first screen."""
    lines = s.render(width=80).splitlines()
    header = next(line for line in lines if "Layer" in line.split()).split()
    checks = {
        f"{len(lines)} lines": len(lines) <= 64,
        "too wide": max(map(len, lines)) <= 80,
        "a name is cut": not any("…" in line for line in lines),
        f"the columns are {header}": {"Output", "Params", "MACs", "Activations"} <= set(header),
        "no Input at 100 columns": " Input " in s.render(width=100),
    }
    return [fault for fault, is_fine in checks.items() if not is_fine]


def timm_summary(name):
    model = zoo.timm_model(name)
    return summary(model, (1, *model.default_cfg["input_size"]), verbose=False)


def language_summary(name):
    model = zoo.language_model(name)
    try:
        return summary(model, {"input_ids": (1, 128)}, verbose=False)
    except ForwardError as error:
        if zoo.fails_alike(model, True, error.__cause__):
            raise zoo.CannotRun(str(error.__cause__)) from error
        raise


def check(group, name):
    s = {"timm": timm_summary, "transformers": language_summary}[group](name)
    zoo.expect(not faults(s), ", ".join(faults(s)))
    return s


if __name__ == "__main__":
    zoo.report(sys.argv[1], sys.argv[2:], functools.partial(check, sys.argv[1]))
