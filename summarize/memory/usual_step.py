"""The training or inference step that is simulated when the user gives no `step`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from summarize.engine.tensors.containers import tensors_in
from summarize.records.messages import NO_OPTIMIZER, error_with_terms

MOST_BATCHES = 2  # of those that are accumulated: the later ones are all like the second


@dataclass
class UsualStep:
    """`loss(model(x)).backward()` for each accumulated batch, then `step` and `zero_grad`."""

    loss: Callable[[Any], Tensor] | None
    precision: Callable[[], AbstractContextManager[object]]
    accumulate: int
    has_labels: bool
    loss_name: str = "your function"

    def __call__(
        self, model: nn.Module, optimizer: Optimizer | None, /, *args: object, **kwargs: object
    ) -> None:
        if optimizer is None:
            with torch.no_grad(), self.precision():
                model(*args, **kwargs)
            return
        for _ in range(min(self.accumulate, MOST_BATCHES)):
            with self.precision():
                loss = (self.loss or self._usual_loss)(model(*args, **kwargs))
            _check_loss(loss)
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def _usual_loss(self, output: object) -> Any:
        """The loss that the model returns, or else the sum of the means of its outputs."""
        own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        if self.has_labels and isinstance(output, (tuple, Tensor)):
            parts = output if isinstance(output, tuple) else (output,)
            own = next((x for x in parts if isinstance(x, Tensor) and not x.dim()), own)
        if isinstance(own, Tensor):
            self.loss_name = (
                "the model's own, from labels" if self.has_labels else "the model's own"
            )
            return own.mean() if own.dim() else own
        self.loss_name = "the mean of the output"
        # What lies inside other objects, such as a cache, counts only if there is nothing else.
        for depth in (0, 8):
            if tensors := [tensor for tensor in tensors_in(output, depth) if tensor.requires_grad]:
                return sum(tensor.mean().real for tensor in tensors)
        raise error_with_terms(
            ValueError, "no output depends on a trainable parameter; for inference, ", NO_OPTIMIZER
        )


def _check_loss(loss: object) -> None:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ValueError(
            f"`loss` must return a tensor of one element, not {found}; end it in .mean()"
        )
    if not loss.requires_grad:
        raise error_with_terms(
            ValueError, "the loss depends on no trainable parameter; for inference, ", NO_OPTIMIZER
        )
