"""From the call to the finished default text, beside torchinfo and torchlens.

    python -m benchmarks.speed [MODEL ...]

One thread, CPU time, the median of the timed calls. Every call gets an input size that the process
has not seen. Each tool has a process of its own, and all run one after another.
"""

import json
import statistics
import subprocess
import sys
import time
import warnings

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


def measure(tool, name):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    model, (warm_up, *inputs) = MODELS[name]()
    text_of(tool, model, warm_up)
    seconds = []
    for x in inputs[:CALLS]:
        start = time.process_time()
        text_of(tool, model, x)
        seconds.append(time.process_time() - start)
    return statistics.median(seconds)


def in_new_process(tool, name):
    """Seconds, or None if the tool cannot run the model."""
    command = [sys.executable, "-m", "benchmarks.speed", "--one", tool, name]
    done = subprocess.run(command, capture_output=True, text=True, check=tool == "summarize")
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def main(names):
    print("| Model | summarize | torchinfo | torchlens | Faster peer / ours |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for name in names:
        ours, *peers = times = [in_new_process(tool, name) for tool in TOOLS]
        ratios.append(min(filter(None, peers)) / ours)
        cells = [f"{1000 * seconds:,.0f} ms" if seconds else "fails" for seconds in times]
        print(f"| {name} | {' | '.join(cells)} | {ratios[-1]:.1f}× |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.1f}× |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(sys.argv[1:] or list(MODELS))
