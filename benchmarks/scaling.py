"""How time and memory grow with depth, batch size and sequence length, and the speed of layout."""

import time
import tracemalloc

import torch
from torch import nn

from summarize import summary

FORMATS = "table tree graph edges markdown mermaid dot latex csv json".split()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.fc(x)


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


def costs(blocks):
    """For each format, the time and memory from the call to the text."""
    model = stack(blocks)

    def capture():
        return summary(model, (1, 8), depth=2, fold=False, verbose=False)

    s, capturing = capture(), (seconds(capture), peak_bytes(capture))
    for format in FORMATS:

        def draw(format=format):
            return s.view().render(format, width=100)

        yield capturing[0] + seconds(draw), max(capturing[1], peak_bytes(draw))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("1,000 to 10,000 blocks, unfolded:")
    for format, small, large in zip(FORMATS, list(costs(1_000)), costs(10_000)):
        print(f"  {format:9} time {large[0] / small[0]:4.1f}×  memory {large[1] / small[1]:4.1f}×")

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

    s = summary(stack(1_000), (1, 8), depth=2, fold=False, verbose=False)
    for format in ("table", "graph"):
        taken = seconds(lambda format=format: s.view().render(format, width=100))
        print(f"{len(s.nodes):,} nodes as {format}: {taken:.2f} s")
