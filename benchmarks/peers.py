"""The same small questions to summarize, torchinfo, torchview and torchlens.

    python -m benchmarks.peers

Each tool is called with its defaults (torchview is told the device), in a process of its own.
The right answers are arithmetic.
"""

import json
import subprocess
import sys
import warnings

import torch
from torch import nn

TOOLS = ("summarize", "torchinfo", "torchview", "torchlens")


def ask(tool, model, x):
    """What the tool shows, its count of parameters and its MACs."""
    if tool == "summarize":
        import summarize

        s = summarize.summary(model, input_data=x, verbose=False)
        return s.render(width=100), s.params, s.macs
    if tool == "torchinfo":
        import torchinfo

        s = torchinfo.summary(model, input_data=x, verbose=0)
        return str(s), s.total_params, s.total_mult_adds
    if tool == "torchview":
        import torchview

        return (
            torchview.draw_graph(model, input_data=x, device=x.device).visual_graph.source,
            None,
            None,
        )
    import torchlens

    s = torchlens.summary(model, x)
    return str(s), s.total_params, s.total_macs_forward


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(64, 192, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return (q @ k.mT).softmax(-1) @ v


class Branching(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y.sin() if y.sum() > 0 else y.cos()


class Counting(nn.Sequential):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


def figure(value):
    return "none" if value is None else f"{value:,}"


def yes(truth):
    return "yes" if truth else "no"


def macs_of(model):
    return lambda tool: figure(ask(tool, model, torch.rand(1, 16, 64))[2])


def tied(tool):
    model = nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 100, bias=False))
    model[1].weight = model[0].weight
    return figure(ask(tool, model, torch.ones(1, 4, dtype=torch.long))[1])


def shows_functions(tool):
    return yes("softmax" in ask(tool, Attention(), torch.rand(1, 16, 64))[0])


def branches(tool):
    return yes(ask(tool, Branching(4, 4), torch.rand(1, 4)))


def without_weights(tool):
    with torch.device("meta"):
        model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), torch.rand(1, 8)
    return yes(ask(tool, model, x))


def keeps_statistics(tool):
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()), torch.rand(8, 4)
    before = model[0].running_mean.clone(), torch.get_rng_state()
    ask(tool, model, x)
    after = model[0].running_mean, torch.get_rng_state()
    return yes(all(map(torch.equal, before, after)) and model.training)


def keeps_attributes(tool):
    model = Counting(nn.Linear(4, 4))
    ask(tool, model, torch.rand(1, 4))
    return yes(not model.calls)


ENCODER = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
ENCODER_MACS = 16 * 64 * (4 * 64 + 2 * 16 + 2 * 128)
QUESTIONS = {
    f"MACs of attention written with `@`: {16 * 64 * (192 + 2 * 16):,}": macs_of(Attention()),
    f"MACs of `nn.TransformerEncoderLayer` in eval mode: {ENCODER_MACS:,}": macs_of(ENCODER),
    f"Parameters with a tied embedding: {100 * 8}": tied,
    "Shows the functions between layers": shows_functions,
    "Runs a model that branches on a value": branches,
    "Runs a model on the meta device": without_weights,
    "Leaves batch statistics, the mode and the random state as they were": keeps_statistics,
    "Leaves an attribute that `forward` changes as it was": keeps_attributes,
}


def answers(tool):
    warnings.simplefilter("ignore")
    for question, answer in QUESTIONS.items():
        try:
            yield answer(tool)
        except Exception as error:
            if isinstance(error, ImportError):
                raise
            print(f"{tool}, {question}: {error!r}"[:300], file=sys.stderr)
            yield "fails"


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(list(answers(sys.argv[1]))))
    else:
        commands = ([sys.executable, "-m", "benchmarks.peers", tool] for tool in TOOLS)
        columns = [json.loads(subprocess.check_output(c).splitlines()[-1]) for c in commands]
        print(f"| Question | {' | '.join(TOOLS)} |\n|---{'|--:' * len(TOOLS)}|")
        for row in zip(QUESTIONS, *columns):
            print(f"| {' | '.join(row)} |")
