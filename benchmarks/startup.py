"""What the first summary in a new process costs, as a share of `import torch`."""

import json
import statistics
import subprocess
import sys

PROGRAM = """
import contextlib, io, json, sys, time
start = time.process_time()
import torch
torch_seconds = time.process_time() - start
from torch import nn
model = nn.Sequential(
    nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3),
    nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(32, 10),
)
start = time.process_time()
import summarize
with contextlib.redirect_stdout(io.StringIO()):
    summarize.summary(model, (1, 3, 32, 32))
print(json.dumps([torch_seconds, time.process_time() - start]))
"""

if __name__ == "__main__":
    runs = [json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM])) for _ in range(7)]
    torch_seconds, ours = (statistics.median(column) for column in zip(*runs))
    print(f"import torch: {1000 * torch_seconds:.0f} ms")
    print(
        f"import summarize and a first summary: {1000 * ours:.0f} ms ({ours / torch_seconds:.0%})"
    )
