"""How time and memory grow with depth, batch size and sequence length, and the speed of layout."""

import contextlib
import statistics
import sys
import time
import tracemalloc
from functools import partial

import torch
from torch import nn

from summarize import ForwardError, summary

FORMATS = "table tree graph edges markdown mermaid dot latex csv json".split()
ROUNDS = 3


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.fc(x)


class Endless(Residual):
    def forward(self, x):
        while True:
            x = self.fc(x)


class NeverConverges(Residual):
    def forward(self, x):
        while x.abs().sum() >= 0:
            x = self.fc(x).tanh()


def refusal(model):
    with contextlib.suppress(ForwardError):
        summary(model, (1, 8), verbose=False)


def stack(blocks):
    return nn.Sequential(*(Residual() for _ in range(blocks)))


def seconds(work, times=3):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(times))


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def text_of(model, format):
    return summary(model, (1, 8), depth=2, fold=False, verbose=False).render(format, width=100)


def growth_in_time(small, large, format):
    """Ten small calls lie around each large one, so that both sizes meet the same noise."""

    def five_small():
        return seconds(lambda: [len(text_of(small, format)) for _ in range(5)], 1)

    def ratio():
        before, whole = five_small(), seconds(lambda: text_of(large, format), 1)
        return 10 * whole / (before + five_small())

    return statistics.median(ratio() for _ in range(ROUNDS))


def growth_in_memory(small, large, format):
    less, more = (peak_bytes(partial(text_of, model, format)) for model in (small, large))
    return more / less


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("1,000 to 10,000 blocks, unfolded:")
    small, large = stack(1_000), stack(10_000)
    for format in sys.argv[1:] or FORMATS:
        text_of(stack(2), format)  # its imports are no part of either figure
        taken, held = (
            growth(small, large, format) for growth in (growth_in_time, growth_in_memory)
        )
        print(f"  {format:9} time {taken:4.1f}×  memory {held:4.1f}×", flush=True)

    model, lstm, gru = stack(50), nn.LSTM(64, 64, 2), nn.GRU(64, 64, 2)
    for label, module, sizes in (
        ("batch 1 to 1,000,000", model, [(1, 8), (1_000_000, 8)]),
        ("LSTM, 10 to 100,000 steps", lstm, [(10, 1, 64), (100_000, 1, 64)]),
        ("GRU, 10 to 100,000 steps", gru, [(10, 1, 64), (100_000, 1, 64)]),
    ):
        short, long = (
            seconds(lambda m=module, z=z: summary(m, z, verbose=False), 9) for z in sizes
        )
        print(f"{label}: time {long / short:.1f}×")

    for kind in (Endless, NeverConverges):
        print(f"{kind.__name__} is refused in {seconds(partial(refusal, kind()), 1):.1f} s")

    s = summary(stack(1_000), (1, 8), depth=2, fold=False, verbose=False)
    for format in ("table", "graph"):
        taken = seconds(lambda format=format: s.view().render(format, width=100))
        print(f"{len(s.nodes):,} nodes as {format}: {taken:.2f} s")
