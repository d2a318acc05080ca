"""Randomness that leaves the user's generators where they were."""

from __future__ import annotations

import random
import sys
import threading
from typing import Any

import torch

from summarize.engine.operators.lookups import LOOKUPS, check_indices
from summarize.engine.operators.schema import Op, flatten, overloads_of
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import CPU, TensorMeta


class PrivateRandom:
    """Runs random operators on seeded generators of its own.

    With `contrast` it makes up inputs that are unlike the usual ones, to show what depends on them.
    """

    def __init__(self, *, contrast: bool = False) -> None:
        self._contrast = contrast
        self._generators: dict[torch.device, torch.Generator] = {}

    def generator(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(0)
        return self._generators[device]

    def filler(
        self, meta: TensorMeta, value: int | None = None, *, is_input: bool = False
    ) -> torch.Tensor:
        """Unless a value is given, uniform floats or ones: a valid index and a usable length."""
        count, device = meta.offset + meta.span(), meta.device
        unusual = self._contrast and is_input and value is None
        if meta.dtype.is_floating_point and value is None:
            flat = torch.rand(count, generator=self.generator(device), device=device)
            flat = -flat if unusual else flat
        else:
            flat = torch.full((count,), 1.0 if value is None else value, device=device)
            if unusual:
                flat[: (count + 1) // 2] = 0 if meta.dtype is torch.bool else 2
                flat[-1] *= meta.ndim < 2  # in rows of tokens, a zero is often padding
        return flat.to(meta.dtype).as_strided(meta.shape, meta.stride, meta.offset)

    def run(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        # On a GPU a bad index fails an assert, which ruins the user's context there.
        if op.name in LOOKUPS and args[0].device.type not in ("cpu", "meta"):
            check_indices(op, args, flatten(args[1:]))
        if not op.is_random:
            return op.func(*args, **kwargs)
        tensors = flatten(args)
        device = kwargs.get("device") or (tensors[0].device if tensors else CPU)
        seeded = _overload_with_generator(op)
        if seeded is not None and device.type != "meta":
            positional = args[: seeded.arguments.index("generator")]
            return seeded.func(*positional, **{**kwargs, "generator": self.generator(device)})
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            return op.func(*args, **kwargs)


def _overload_with_generator(op: Op) -> Op | None:
    if "generator" in op.arguments:
        return op
    for other in overloads_of(op.namespace, op.name):
        if "generator" in other.arguments and {*other.arguments} == {*op.arguments, "generator"}:
            return other
    return None


class GlobalRandom:
    """The global generators of torch, Python and NumPy, as they were when this was made."""

    def __init__(self) -> None:
        self._torch, self._seed = torch.get_rng_state(), torch.initial_seed()
        self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        self._python = random.getstate()
        self._numpy_random = sys.modules.get("numpy.random")
        self._numpy: Any = self._numpy_random and self._numpy_random.get_state()

    def were_used(self) -> bool:
        """Whether anyone has since drawn from Python's or NumPy's."""
        if self._numpy_random:
            (_, key, *rest), now = self._numpy, self._numpy_random.get_state()
            if (key.tobytes(), *rest) != (now[1].tobytes(), *now[2:]):
                return True
        return random.getstate() != self._python

    def restore(self) -> None:
        if self.torch_was_seeded():
            torch.set_rng_state(self._torch)
            if self._cuda:  # `manual_seed` seeds every device
                torch.cuda.set_rng_state_all(self._cuda)
        random.setstate(self._python)
        if self._numpy_random:
            self._numpy_random.set_state(self._numpy)

    def torch_was_seeded(self) -> bool:
        """Whether the model has set torch's generator. We draw nothing from it, but threads may."""
        with torch_private.plain_torch():
            state, seed = torch.get_rng_state(), torch.initial_seed()
            return not state.equal(self._torch) and (
                threading.active_count() == 1
                or seed != self._seed
                or state.equal(torch.Generator().manual_seed(seed).get_state())
            )
