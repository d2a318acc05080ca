"""From the call to the finished default text, beside torchinfo and torchlens.

    python -m benchmarks.speed [MODEL ...]

One thread, CPU time: the first call with the tool's imports, and the median of five more. Every
call gets an input size that the process has not seen. Each tool has a process of its own, and they
take turns call by call, so that a noisy minute hits them alike. torchvision and transformers load
dynamo and sympy before any call; startup.py shows a process without them.
"""

import compileall
import functools
import multiprocessing
import statistics
import sys
import time
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import torch

TOOLS = ("summarize", "torchinfo", "torchlens")
CALLS = 5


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


@functools.cache
def built(name):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    return MODELS[name]()


def timed_call(tool, name, number):
    model, inputs = built(name)
    start = time.process_time()
    text_of(tool, model, inputs[number])
    return time.process_time() - start


def measure(name):
    """The seconds of each call of each tool that can run the model."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        processes = {tool: stack.enter_context(ProcessPoolExecutor(1, spawn)) for tool in TOOLS}
        seconds = {tool: [] for tool in TOOLS}
        for number in range(1 + CALLS):
            for tool in list(seconds):
                call = processes[tool].submit(timed_call, tool, name, number)
                try:
                    seconds[tool].append(call.result())
                except Exception as error:
                    if tool == "summarize" or isinstance(error, (ImportError, BrokenExecutor)):
                        raise
                    print(f"{tool} cannot run {name}: {error!r}", file=sys.stderr)
                    del seconds[tool]
    return seconds


def lead(seconds):
    return min(seconds[tool] for tool in seconds if tool != "summarize") / seconds["summarize"]


def main(names):
    # The peers were compiled to bytecode when they were installed.
    compileall.compile_dir(Path(__file__).parent.parent / "summarize", quiet=1)
    print("| Model | summarize | torchinfo | torchlens | Faster peer / ours | In the first call |")
    print("|---|--:|--:|--:|--:|--:|")
    leads = []
    for name in names:
        seconds = measure(name)
        first = {tool: calls[0] for tool, calls in seconds.items()}
        later = {tool: statistics.median(calls[1:]) for tool, calls in seconds.items()}
        leads.append((lead(later), lead(first)))
        cells = [f"{1000 * later[tool]:,.0f} ms" if tool in later else "fails" for tool in TOOLS]
        cells += [f"{ratio:.1f}×" for ratio in leads[-1]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(column):.1f}×" for column in zip(*leads)]
    print(f"| Geometric mean | | | | {' | '.join(means)} |")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
