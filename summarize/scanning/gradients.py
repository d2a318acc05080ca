"""Watching backward passes: who gets a gradient, how large it is, and where one goes bad."""

from __future__ import annotations

import bisect
import functools
import gc
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor, nn

from summarize.capture.recording.statistics import is_finite
from summarize.capture.recording.values import ValueObserver
from summarize.engine.dataflow import Step
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import is_ordinary
from summarize.records.graph import Alarm, Nonfinite, Weight
from summarize.scanning.depth import is_gauged, trend_of

_DETACHING = {"detach", "data"}


class GradientObserver(ValueObserver):
    """Adds what backward passes and optimizers did to what the recorder holds."""

    def __init__(self, dispatch_mode: RecordingMode) -> None:
        super().__init__(dispatch_mode)
        self.backward_steps: list[Step] = []
        self._steps: list[Step] = []
        self._first_autograd_numbers: list[int] = []
        self._without_grad: set[Step] = set()
        self._norms: dict[Tensor, float] = {}
        self._pending: dict[Tensor, list[Step]] = defaultdict(list)
        self._reached: dict[Step, list[Tensor]] = defaultdict(list)
        self._updated: dict[Step, list[Tensor]] = defaultdict(list)
        self._stepped: set[Tensor] = set()
        self.loss_scale = 1.0  # which a GradScaler has given the loss of the next backward pass
        self._was_scaled = False
        self._sound: list[Tensor] = []  # the weights of the optimizer at work that were finite
        self._overwritten: list[Tensor] = []
        self._layer_norms: dict[Step, dict[Step, float]] = defaultdict(dict)  # by backward pass

    def begin(self, step: Step) -> None:
        super().begin(step)
        self._steps.append(step)
        self._first_autograd_numbers.append(torch_private.next_autograd_number())
        if not torch.is_grad_enabled():
            self._without_grad.add(step)

    @contextmanager
    def backward(
        self, step: Step, losses: list[Tensor], recomputed: list[nn.Module], *, accumulates: bool
    ) -> Iterator[None]:
        """Watch one backward pass. `recomputed` fills with the modules that it runs again."""
        nodes = autograd_nodes(losses)
        weights = [
            node.variable
            for node in nodes
            if isinstance(getattr(node, "variable", None), nn.Parameter)
        ]
        for weight in weights:
            if weight.grad is None:
                self._pending[weight].clear()
        scale, self.loss_scale = self.loss_scale, 1.0
        self._was_scaled |= scale != 1
        with ExitStack() as hooks:
            for node in () if self.met_nonfinite else nodes:
                if not hasattr(node, "variable"):
                    check = functools.partial(
                        self._check, step, torch_private.autograd_number(node)
                    )
                    hooks.callback(node.register_hook(check).remove)
            yield
        if accumulates:
            self.backward_steps.append(step)
            # A reentrant checkpoint hides its parameters from the graph until backward runs it.
            late = [weight for module in recomputed for weight in module.parameters()]
            for weight in dict.fromkeys([*weights, *late]):
                if weight.grad is not None:
                    self._reached[step].append(weight)
                    self._pending[weight].append(step)
                    if weight not in self._stepped:  # else keep the one that the optimizer used
                        self._norms[weight] = _norm(weight.grad) / scale

    def optimizer_begins(self, weights: list[Tensor]) -> None:
        self._sound = [] if self.met_nonfinite else list(filter(is_finite, weights))

    def optimizer_stepped(self, step: Step, weights: list[Tensor]) -> list[Step]:
        """Note an optimizer's step, and return the backward passes whose gradients it used."""
        self._stepped.update(weights)
        if not self.met_nonfinite and (spoilt := [w for w in self._sound if not is_finite(w)]):
            self._overwritten = spoilt
            self.note_nonfinite(step, "update")
        sources: dict[Step, None] = {}
        for weight in weights:
            if weight.grad is not None:
                self._updated[step].append(weight)
            for backward in self._pending.pop(weight, ()):
                self._updated[backward].append(weight)
                sources[backward] = None
        return list(sources)

    def _check(self, backward: Step, number: int, made: Any, given: Any) -> None:
        """Hear of one autograd node, maybe in a device's own thread."""
        index = bisect.bisect_right(self._first_autograd_numbers, number) - 1
        step, norms = self._steps[index] if index >= 0 else backward, self._layer_norms[backward]
        if step not in norms and step is not backward and is_gauged(step):
            # The first node to run is that of the step's output. A scalar is a loss.
            gradients = (g for g in given if g is not None and is_ordinary(g) and g.dim())
            norms[step] = _norm(next(gradients, None))
        if not self.met_nonfinite and not all(is_finite(g) for g in made if g is not None):
            self.note_nonfinite(step, "backward")

    def alarms(self, paths: Mapping[int, str], parameters: dict[str, Tensor]) -> Iterator[Alarm]:
        yield from super().alarms(paths, parameters)
        if self._first and (overwritten := set(self._overwritten)):
            names = [name for name, tensor in parameters.items() if tensor in overwritten]
            yield Alarm("overwritten", (self._first[0].name,), tuple(names))
        yield from islice(chain.from_iterable(map(trend_of, self._layer_norms.values())), 1)
        forgotten = self._without_optimizer()
        if names := [name for name, tensor in parameters.items() if tensor in forgotten]:
            yield Alarm("no_optimizer", weights=tuple(names))

    def _without_optimizer(self) -> set[Tensor]:
        """Of those with a gradient, if some optimizer has stepped."""
        # An optimizer may hold copies in float32, to which the gradients are handed on.
        copies = (w for ws in self._updated.values() for w in ws if w not in self._norms)
        copied = {weight.shape for weight in copies}
        waiting = {w for w in self._norms.keys() - self._stepped if w.shape not in copied}
        if not (waiting and self._stepped):
            return set()
        # A GAN's other optimizer need not step in the block. One that shares weights with those
        # that did is an earlier one, which a scheduler or a notebook keeps alive.
        optimizers = (x for x in gc.get_objects() if issubclass(type(x), torch.optim.Optimizer))
        return waiting.difference(*filter(self._stepped.isdisjoint, map(weights_of, optimizers)))

    def first_nonfinite(self) -> Nonfinite | None:
        found = super().first_nonfinite()
        return found and replace(found, is_scaled=found.phase == "backward" and self._was_scaled)

    def annotate(self, tensor: Tensor, weight: Weight) -> Weight:
        return replace(super().annotate(tensor, weight), grad_norm=self._norms.get(tensor))

    def review(self, parameters: dict[str, Tensor]) -> tuple[tuple[str, str], ...]:
        self._write_remarks(parameters)
        return tuple(self._without_gradient(parameters))

    def _write_remarks(self, parameters: dict[str, Tensor]) -> None:
        """Say which networks each loss trains, and each optimizer updates."""
        owners = {tensor: name.partition(".")[0] for name, tensor in parameters.items()}
        for step in {**self._reached, **self._updated}:
            weights = self._updated.get(step) or self._reached[step]
            networks = ", ".join(
                dict.fromkeys(owners[weight] for weight in weights if weight in owners)
            )
            verb = "updates" if step.type.endswith(".step") else "trains"
            step.remark = f"{verb} {networks}" if networks else ""

    def _without_gradient(self, parameters: dict[str, Tensor]) -> Iterator[tuple[str, str]]:
        readers: dict[Any, list[Step]] = defaultdict(list)
        for step in self._steps:
            for given in (*step.sources, *step.weights):
                readers[given].append(step)
        for name, tensor in parameters.items() if self.backward_steps else ():
            if tensor.requires_grad and tensor not in self._norms:
                yield (
                    name,
                    self._reason(
                        list(readers[self._dispatch_mode.state_of(tensor).weight]), readers
                    ),
                )

    def _reason(self, reached: list[Step], readers: dict[Any, list[Step]]) -> str:
        if not reached:
            return "never used"
        seen = set(reached)
        for step in reached:
            if step.type in _DETACHING:
                return "cut off by a detach"
            if step in self._without_grad:
                return "cut off by no_grad"
            fresh = [reader for reader in readers[step] if reader not in seen]
            seen.update(fresh)
            reached += fresh
        return "never used by the loss"


def autograd_node_of(tensor: Tensor) -> Any:
    with torch.enable_grad():
        return torch.autograd.graph.get_gradient_edge(tensor).node


def autograd_nodes(tensors: Iterable[Tensor]) -> list[Any]:
    """The backward graph in forward order, each leaf just before the first node that takes it."""
    ordered: dict[Any, None] = {}
    seen = set()
    roots = [autograd_node_of(tensor) for tensor in tensors if tensor.requires_grad]
    pending: list[tuple[Any, bool]] = [(root, False) for root in reversed(roots)]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            ordered[node] = None
        elif node not in seen:
            seen.add(node)
            earlier = [source for source, _ in node.next_functions if source is not None]
            earlier.sort(key=lambda source: hasattr(source, "variable"))
            pending += [(node, True), *((source, False) for source in reversed(earlier))]
    return list(ordered)


def weights_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    groups = getattr(optimizer, "param_groups", ())  # one whose constructor failed has none
    return [weight for group in groups for weight in group["params"]]


def _norm(gradient: Tensor | None) -> float:
    """NaN if there are no values to be had."""
    with torch_private.plain_torch():
        if gradient is not None and gradient.is_sparse:
            gradient = gradient.coalesce().values()
        if gradient is None or gradient.is_meta or torch_private.is_transformed(gradient):
            return math.nan
        values = gradient.detach()
        return float(torch.linalg.vector_norm(values.float() if values.itemsize < 4 else values))
