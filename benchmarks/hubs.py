"""Run the command, with no -i, on the default configuration of every model of a library.

    python -m benchmarks.hubs transformers|diffusers [NAME ...]

A model passes if the command succeeds and every tower has MACs. A tower is a part that is a
transformers model of its own and has weights. Defaults from which the library itself cannot build
a model are left out, and counted.
"""

import contextlib
import io
import resource
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import torch

import summarize
from summarize.cli import main as command

SECONDS, MEMORY = 90, 12 * 2**30
PASSES, NOT_BUILT = "passes", "cannot be built"


def transformers_names():
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    return list(MODEL_MAPPING_NAMES)


def save_transformers(name, folder):
    """Save the default configuration of a model type, and return the paths of its towers."""
    import transformers

    transformers.AutoConfig.for_model(name).save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(folder))
    return [
        path
        for path, part in model.named_modules()
        if isinstance(part, transformers.PreTrainedModel) and list(part.parameters())
    ]


def diffusers_names():
    import diffusers

    kinds = {name: getattr(diffusers.models, name) for name in dir(diffusers.models)}
    return [
        name
        for name, kind in kinds.items()
        if isinstance(kind, type) and issubclass(kind, diffusers.ModelMixin)
    ]


def save_diffusers(name, folder):
    import diffusers

    with torch.device("meta"):
        getattr(diffusers, name)().save_config(folder)
    return [""]


LIBRARIES = {
    "transformers": (transformers_names, save_transformers),
    "diffusers": (diffusers_names, save_diffusers),
}


def verdict(library, name):
    """Run the command on one model. Return a word for the outcome, and the details."""
    errors = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(errors):
        try:
            towers = LIBRARIES[library][1](name, folder)
        except Exception as error:
            return NOT_BUILT, str(error)
        saved = Path(folder, "summary.json")
        if command([folder, "-o", str(saved)]):
            return "fails", errors.getvalue().rpartition("summarize: ")[2]
        s = summarize.load(saved)
    idle = [path for path in towers if not (s[path].macs if path else s.macs)]
    inputs = ", ".join(f"{n.name} {n.outputs[0].shape}" for n in s.nodes if n.kind == "input")
    return ("has idle towers", f"{', '.join(idle)}; {inputs}") if idle else (PASSES, inputs)


def main(library, *names):
    def interrupt(*_):
        raise KeyboardInterrupt

    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.signal(signal.SIGALRM, interrupt)
    counts = Counter()
    for name in names or LIBRARIES[library][0]():
        start = time.perf_counter()
        signal.alarm(SECONDS)
        outcome, details = verdict(library, name)
        signal.alarm(0)
        counts[outcome] += 1
        seconds = time.perf_counter() - start
        print(f"{name}: {outcome} in {seconds:.0f} s: {' '.join(details.split())}", flush=True)
    built = counts.total() - counts[NOT_BUILT]
    print(f"{counts[PASSES]} of {built} pass ({counts[PASSES] / built:.1%}): {dict(counts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
