"""The one way to run a model: on a copy, with a tracer attached.

The contract of a pass is this. The copy has its own modules, tensors, containers and plain
objects. Globals, classes and files are shared: `forward` does to them what any call does, and we
never put them back, as other threads may be using them too. What would do harm is refused
beforehand, and afterwards we take back only tensors of our own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import nn

from summarize.capture import leftovers
from summarize.capture.file_writes import file_writes_refused
from summarize.capture.inputs import Inputs
from summarize.capture.model_copy import ModelCopy
from summarize.capture.recording.modules import ModuleIndex
from summarize.capture.references import CONTAINERS, is_the_users
from summarize.capture.tracers.hooks import HookTracer, hearing_of_overridden_calls
from summarize.capture.training_mode import set_mode
from summarize.engine.tensors import torch_private
from summarize.process.overrides import ClassStandIn, override_class_attribute

T = TypeVar("T")


class CopyInUse:
    """The copy of a model, with the tracer attached to it, and the copies of its arguments."""

    def __init__(
        self,
        model: nn.Module,
        inputs: Inputs,
        copy: ModelCopy,
        tracer: HookTracer,
        clean_up: ExitStack,
    ) -> None:
        self.model: nn.Module = copy.of(model)
        self.module_classes = set(map(type, copy.modules))
        for kind, name, redirected in _ways_back_to_the_model(self.module_classes, copy):
            clean_up.enter_context(override_class_attribute(kind, name, redirected))
        clean_up.enter_context(hearing_of_overridden_calls(self.module_classes))
        for module in copy.modules:
            tracer.attach(module, is_layer=id(module) in copy.unpacker.decoded)
        self.arguments = inputs.realize(tracer.dispatch_mode, copy)
        self._inputs, self._copy, self._tracer = inputs, copy, tracer

    def call(self) -> Any:
        """Call the model with its arguments. This belongs inside `running` and the tracer."""
        args, kwargs = self._inputs.split(self.arguments)
        return self.model(*args, **kwargs)

    @contextmanager
    def running(self, mode: str, *, gradients: bool) -> Iterator[None]:
        """Switch the dispatch mode on, and set the model's mode: "train", "eval" or "same"."""
        dispatch_mode = self._tracer.dispatch_mode
        assert dispatch_mode.random is not None
        self._copy.finish()
        with ExitStack() as stack:
            stack.enter_context(file_writes_refused(dispatch_mode))
            stack.enter_context(dispatch_mode.random.as_default())
            stack.enter_context(torch.set_grad_enabled(gradients))
            stack.enter_context(torch_private.optimized_execution(False))
            stack.enter_context(dispatch_mode)
            if mode != "same":
                with dispatch_mode.aside():  # an override of `train` may touch weights
                    set_mode(self.model, self._copy.modules, training=mode == "train")
            yield

    def module_index(self) -> ModuleIndex:
        """The records of the modules and their weights, once the model has run."""
        recorder, copy = self._tracer.recorder, self._copy
        return ModuleIndex(recorder, {"": self.model}, copy.originals, copy.unpacker.weight_formats)

    def changed_the_original(self) -> bool:
        """Whether `forward` has put tensors on the model itself, which it reached somehow."""
        return leftovers.take_back(self._copy.attributes_before, self._tracer.dispatch_mode)


def _ways_back_to_the_model(
    module_classes: set[type], copy: ModelCopy
) -> Iterator[tuple[type, str, object]]:
    """Each class attribute that leads to the original model, with one that leads to the copy.

    They are lists of a class's instances, and methods that name the model as a global.
    """
    bases = {base for kind in module_classes for base in kind.__mro__}
    for base in bases:
        if base.__module__.partition(".")[0] not in ("torch", "builtins"):
            methods = FunctionType if is_the_users(base.__module__) else ()
            for name, held in list(vars(base).items()):
                if isinstance(held, (CONTAINERS, ClassStandIn, methods)) and name[:2] != "__":
                    value = getattr(base, name)
                    if (redirected := copy.redirected(value)) is not value:
                        yield base, name, redirected


def run_on_copy(
    model: nn.Module,
    inputs: Inputs,
    copy: ModelCopy,
    tracer: HookTracer,
    work: Callable[[CopyInUse], T],
) -> T:
    """Copy the model and its inputs, hand them to `work`, and clean up.

    `work` is a function, and not the body of a `with`, so that its variables are gone by the time
    we look for tensors that are left over. Each part of the clean-up runs even if another raises.
    """
    dispatch_mode = tracer.dispatch_mode
    with torch.inference_mode(False), torch_private.compiler_off(), ExitStack() as clean_up:
        # The last of these runs first.
        clean_up.callback(lambda: leftovers.settle(dispatch_mode, failed=copy.is_for_debugger))
        clean_up.callback(copy.discard)
        clean_up.callback(tracer.close)
        clean_up.callback(dispatch_mode.close)
        clean_up.callback(leftovers.take_back, copy.attributes_before, dispatch_mode)
        try:
            return work(CopyInUse(model, inputs, copy, tracer, clean_up))
        except BaseException:
            copy.is_for_debugger = True
            raise
