"""The tracer for a block of the user's own code, which runs for real on the real models."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks
from torch.optim import optimizer as optimizer_hooks

from summarize.capture.recording import callsite
from summarize.capture.recording.calls import ModuleCall
from summarize.capture.recording.recorder import Recorder
from summarize.capture.tracers.hooks import QUERIES, HookTracer
from summarize.engine.dataflow import Step
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import tensors_in
from summarize.scanning.gradients import GradientObserver, weights_of

_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_HAVE_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
# Torch's modules that touch every gradient. All that a call of one does is one step, or none.
_CLIP_GRAD = "torch.nn.utils.clip_grad"
_GRADIENT_HELPERS = (_CLIP_GRAD, "torch.amp.grad_scaler", "torch.optim.optimizer")


class LiveTracer(HookTracer):
    """Records module calls, backward passes and optimizer steps, through torch's global hooks."""

    def __init__(self, recorder: Recorder, observer: GradientObserver) -> None:
        super().__init__(recorder)
        self._observer = observer
        self._calls: list[tuple[nn.Module, ModuleCall | None, ExitStack]] = []
        self._optimizer: torch.optim.Optimizer | None = None
        self._recomputed: list[nn.Module] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Record the block. Torch's hooks are for all threads, so ours check which they are on."""
        with ExitStack() as stack:
            for handle in (
                module_hooks.register_module_forward_pre_hook(self._before_module),
                module_hooks.register_module_forward_hook(self._after_module, always_call=True),
                optimizer_hooks.register_optimizer_step_pre_hook(self._before_optimizer),
                optimizer_hooks.register_optimizer_step_post_hook(self._after_optimizer),
            ):
                stack.callback(handle.remove)
            self.recorder.enter(None, (), {})
            with torch_private.compiler_off(), self.dispatch_mode, self:
                try:
                    yield
                finally:
                    for _, _, lifted in self._calls:  # torch calls no hook after Ctrl-C
                        lifted.close()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _BACKWARD:
            return self._backward(func, args, kwargs)
        if self.dispatch_mode.step is None and not self._calls and func not in QUERIES:
            helper = _calling_helper()
            if helper is not None and func is not Tensor.mul:  # scaling the loss is a real step
                return self._inside_helper(helper, func, args, kwargs)
            if helper not in (None, _CLIP_GRAD) and isinstance(args[1], Tensor):
                with torch_private.plain_torch():
                    self._observer.loss_scale = float(args[1])
            self._name_inputs((args, kwargs))
        return super().__torch_function__(func, types, args, kwargs)

    def _before_module(self, module: nn.Module, args: Any) -> None:
        step = self.dispatch_mode.step
        if step and step.type == "backward":  # maybe in a device's thread
            self._recomputed.append(module)
        if threading.get_ident() != self.thread:
            return
        frame, lifted = None, ExitStack()
        if self.dispatch_mode.step is None:
            kwargs = torch_private.keyword_arguments_of_hooked_call()
            if not self._calls:
                self._name_inputs((args, kwargs))
            is_fused = _may_take_fast_path(module)
            frame = self.recorder.enter(module, args, kwargs, as_one_step=is_fused)
            frame.variable = "" if self._calls else callsite.variable_name(module)
            if is_fused:  # a function mode would turn the kernel off, and change the last bits
                lifted.enter_context(torch_private.top_function_mode_lifted())
        self._calls.append((module, frame, lifted))

    def _after_module(self, module: nn.Module, args: Any, output: Any) -> None:
        if threading.get_ident() == self.thread and self._calls and self._calls[-1][0] is module:
            _, frame, lifted = self._calls.pop()
            lifted.close()
            if frame is not None:
                self.recorder.leave(frame, output)

    def _name_inputs(self, arguments: Any) -> None:
        """Make each tensor from before the block an input, named after its variable."""
        for tensor in tensors_in(arguments, objects_deep=1):
            if isinstance(tensor, nn.Parameter):
                continue
            if self.dispatch_mode.state_of(tensor).producer is None:
                self.recorder.add_input(callsite.variable_name(tensor) or "input", tensor)

    def _backward(self, func: Any, args: Any, kwargs: Any) -> Any:
        losses = tensors_in(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")))
        accumulates = func is not torch.autograd.grad
        outer = self.dispatch_mode.step
        step = outer or self.recorder.new_step("op", "backward" if accumulates else "grad")
        states = map(self.dispatch_mode.state_of, losses)
        sources = [origin for state in states for origin in state.origins()]
        self._recomputed = []
        watching = self._observer.backward(step, losses, self._recomputed, accumulates=accumulates)
        try:
            with self.dispatch_mode.charging(step), watching:
                return func(*args, **kwargs)
        finally:
            if outer is None:
                self._add_landmark(step, sources)

    def _before_optimizer(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self.thread or self.dispatch_mode.step is not None:
            return None
        self._optimizer = optimizer
        step = self.recorder.new_step("op", f"{type(optimizer).__name__}.step")
        self._observer.optimizer_begins(step, weights_of(optimizer))
        self.dispatch_mode.begin(step)

        def outside_step(argument: Any) -> Any:
            """A closure runs the model, so its work must not count as the optimizer's step."""
            if argument is optimizer or not callable(argument):
                return argument
            return self.dispatch_mode.charging(None)(lambda: argument())

        new_kwargs = {name: outside_step(value) for name, value in kwargs.items()}
        return tuple(map(outside_step, args)), new_kwargs

    def _after_optimizer(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        step = self.dispatch_mode.step
        if optimizer is self._optimizer and step is not None:
            self._add_landmark(step, self._observer.optimizer_stepped(step, weights_of(optimizer)))
            self._optimizer = None
            self.dispatch_mode.end()

    def _inside_helper(self, helper: str, func: Any, args: Any, kwargs: Any) -> Any:
        """Call a torch function without recording it. Clipping gets one step for all its calls."""
        steps = self.recorder.steps
        if helper == _CLIP_GRAD and not (steps and steps[-1].type == "clip_grad"):
            step = self.recorder.new_step("op", "clip_grad")
            self._add_landmark(step, self._observer.backward_steps[-1:])
        with self.dispatch_mode.unrecorded():
            return func(*args, **kwargs)

    def _add_landmark(self, step: Step, sources: list[Step]) -> None:
        """Record a step that touches nearly every tensor, with edges only from these sources."""
        step.sources, step.operands, step.weights = dict.fromkeys(sources), [], []
        step.landmark = True
        self.recorder.steps.append(step)


def _may_take_fast_path(module: nn.Module) -> bool:
    if not isinstance(module, _HAVE_FAST_PATHS) or module.training:
        return False
    return not torch.is_grad_enabled() or not any(p.requires_grad for p in module.parameters())


def _calling_helper() -> str | None:
    """The one of `_GRADIENT_HELPERS` that made this call, with no code of the user's between."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        name = str(frame.f_globals.get("__name__"))
        if name in _GRADIENT_HELPERS:
            return name
        if not name.startswith(("torch.", "summarize.")):
            break
    return None
