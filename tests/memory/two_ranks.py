"""Real steps of DistributedDataParallel and `fully_shard` on two processes, beside predictions.

`python -m tests.memory.two_ranks` prints the real peak, the prediction for the wrapped model, and
that for the plain model where options can say the same.
"""

import json
import os
import tempfile
import warnings
import weakref

import torch
from torch import distributed, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import summarize


class ResizedBytes(TorchDispatchMode):
    """The peak of live storage, where FSDP frees it by resizing and hides it in DTensors."""

    def __init__(self):
        super().__init__()
        self.storages, self.peak = weakref.WeakValueDictionary(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, result)):
            if type(tensor) in (torch.Tensor, nn.Parameter) and not tensor.is_meta:
                self.storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages.values()))
        return result


def build():
    blocks = [nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)) for _ in range(4)]
    return nn.Sequential(*blocks)


def sharded(model, dtype=None, **options):
    mesh = distributed.device_mesh.init_device_mesh("cpu", (2,))
    for module in (*model, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype), **options)
    return model


ddp = nn.parallel.DistributedDataParallel
# How to wrap, the batch, and the options that say the same of the plain model.
CASES = {
    "ddp": (ddp, 256, {"shard": "ddp"}),
    "ddp with views": (lambda m: ddp(m, gradient_as_bucket_view=True), 16, None),
    "fsdp": (sharded, 16, {"shard": "fsdp"}),
    "fsdp, large batch": (sharded, 512, {"shard": "fsdp"}),
    "fsdp, accumulated": (sharded, 128, {"shard": "fsdp", "accumulate": 2}),
    "fsdp in bfloat16": (
        lambda m: sharded(m, torch.bfloat16),
        256,
        {"shard": "fsdp", "autocast": "bfloat16"},
    ),
    "fsdp, kept gathered": (lambda m: sharded(m, reshard_after_forward=False), 128, None),
}


def measure(wrap, batch, options):
    accumulate = (options or {}).get("accumulate", 1)
    with ResizedBytes() as meter:
        model, x = wrap(build()), torch.rand(batch, 128)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            meter.peak = 0
            for _ in range(accumulate):
                model(x).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    def predict(model, **options):
        return summarize.training_memory(model, x.shape, verbose=False, **options).peak_bytes

    if distributed.get_rank():
        return None
    plain = [predict(build(), gpus=2, **options)] if options else []
    return meter.peak, predict(model, accumulate=accumulate), *plain


def run_rank(rank, folder):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    store = distributed.FileStore(f"{folder}/store", 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    figures = {name: measure(*case) for name, case in CASES.items()}
    distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run_rank, (folder,), 2, start_method="fork")
