"""From the call to the finished default text, beside torchinfo and torchlens.

    python -m benchmarks.speed [MODEL ...]

One thread, CPU time: the first call with the tool's imports, and the median of five more. Every
call gets an input size that the process has not seen. Each tool has a process of its own, and all
run one after another. torchvision and transformers load dynamo and sympy before any call;
startup.py shows a process without them.

The limit is what no tool that runs the model's Python can beat: that Python once, with each torch
function answered from a list.
"""

import compileall
import json
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

PEERS = ("torchinfo", "torchlens")
COLUMNS = ("limit", "summarize", *PEERS)


def vision(name, batch):
    import torchvision

    model = torchvision.models.get_model(name).eval()
    if name.startswith("vit"):  # its image size is fixed, so the batch varies around its figure
        return model, [torch.rand(batch + n, 3, 224, 224) for n in (-4, -2, -1, 0, 1, 2)]
    return model, [torch.rand(batch, 3, 224, 224 + n) for n in (-3, -2, -1, 0, 1, 2)]


def tokens(length, device):
    return [torch.ones(1, length + n, dtype=torch.long, device=device) for n in range(-3, 3)]


def gpt2():
    import transformers

    return transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval(), tokens(512, "cpu")


def llama(width=8192, inner=28672, layers=80, heads=64, words=32000):
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=8,
        vocab_size=words,
        max_position_embeddings=8192,
    )
    with torch.device("meta"):
        return transformers.LlamaForCausalLM(config).eval()


MODELS = {
    "ResNet-18": lambda: vision("resnet18", 1),
    "ResNet-50": lambda: vision("resnet50", 1),
    "DenseNet-121": lambda: vision("densenet121", 1),
    "EfficientNet-B0": lambda: vision("efficientnet_b0", 1),
    "Swin-T": lambda: vision("swin_t", 1),
    "ViT-B/16, batch 8": lambda: vision("vit_b_16", 8),
    "ResNet-50, batch 32": lambda: vision("resnet50", 32),
    "GPT-2, 512 tokens": gpt2,
    "Llama 70B, 4,096 tokens": lambda: (llama(), tokens(4096, "meta")),
}


def text_of(tool, model, x):
    if tool == "summarize":
        import summarize

        return summarize.summary(model, x.shape, verbose=False).render(width=100)
    if tool == "torchinfo":
        import torchinfo

        return str(torchinfo.summary(model, input_data=x, verbose=0))
    import torchlens

    with torch.no_grad():
        return str(torchlens.summary(model, x))


class Replay(TorchFunctionMode):
    """Notes each torch function's result in one pass, and gives them back in the later ones."""

    def __init__(self):
        super().__init__()
        self.results, self.pending = [], None

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if self.pending:
            return next(self.pending)
        result = func(*args, **(kwargs or {}))
        self.results.append(tree_map_only(torch.Tensor, lambda t: t.to("meta"), result))
        return result


def limit(model, x):
    seconds = []
    with torch.no_grad(), Replay() as replay:
        model(x)
        for _ in range(5):
            replay.pending, start = iter(replay.results), time.process_time()
            model(x)
            seconds.append(time.process_time() - start)
    return statistics.median(seconds)


def timed_calls(tool, name):
    """The seconds of each call. None if the tool cannot run the model."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    model, inputs = MODELS[name]()
    if tool == "limit":
        return [limit(model, inputs[3])] * 2
    seconds = []
    for x in inputs:
        start = time.process_time()
        try:
            text_of(tool, model, x)
        except Exception as error:
            if tool == "summarize" or isinstance(error, ImportError):
                raise
            print(f"{tool} cannot run {name}: {error!r}", file=sys.stderr)
            return None
        seconds.append(time.process_time() - start)
    return seconds


def measure(name):
    seconds = {}
    for tool in COLUMNS:  # torchlens patches torch, and refuses to run under multiprocessing
        command = [sys.executable, "-m", "benchmarks.speed", "--one", tool, name]
        seconds[tool] = json.loads(subprocess.check_output(command).splitlines()[-1])
    return {tool: calls for tool, calls in seconds.items() if calls}


def lead(seconds):
    return min(seconds[tool] for tool in PEERS if tool in seconds) / seconds["summarize"]


def main(names):
    # The peers were compiled to bytecode when they were installed.
    compileall.compile_dir(Path(__file__).parent.parent / "summarize", quiet=1)
    print(f"| Model | {' | '.join(COLUMNS)} | Faster peer / ours | In the first call |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    leads = []
    for name in names:
        seconds = measure(name)
        first = {tool: calls[0] for tool, calls in seconds.items()}
        later = {tool: statistics.median(calls[1:]) for tool, calls in seconds.items()}
        leads.append((lead(later), lead(first)))
        cells = [f"{1000 * later[tool]:,.0f} ms" if tool in later else "fails" for tool in COLUMNS]
        cells += [f"{ratio:.1f}×" for ratio in leads[-1]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(column):.1f}×" for column in zip(*leads)]
    print(f"| Geometric mean | | | | | {' | '.join(means)} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(timed_calls(*sys.argv[2:])))
    else:
        main(sys.argv[1:] or list(MODELS))
