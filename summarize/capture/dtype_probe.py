"""One pass that finds the dtypes of many made-up inputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from summarize.capture.forward import hooked
from summarize.capture.inputs import Inputs, InputSpec
from summarize.capture.model_copy import ModelCopy
from summarize.capture.recording.recorder import Recorder
from summarize.capture.tracers.hooks import HookTracer
from summarize.engine.operators.schema import flatten
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.records import symptoms


def probe_dtypes(model: nn.Module, inputs: Inputs) -> dict[str, InputSpec]:
    """The inputs that some step refused as floats, each with a dtype that the step took."""
    dispatch_mode = ShapeMode(may_execute=False)
    found = _follow(dispatch_mode, model, inputs)
    dispatch_mode.settle(failed=False)
    return found


def _follow(dispatch_mode: ShapeMode, model: nn.Module, inputs: Inputs) -> dict[str, InputSpec]:
    twin, recorder = ModelCopy(dispatch_mode), Recorder(dispatch_mode)
    probe = _Probe(recorder, {name: b for name, b in inputs.specs.items() if not b.fixed})
    with hooked(twin, probe, model) as copy:
        arguments = inputs.realize(dispatch_mode, twin)
        twin.seal()
        recorder.add_inputs(arguments)
        args, kwargs = inputs.split(arguments)
        with (
            suppress(Exception),
            torch.no_grad(),
            dispatch_mode,
            probe,
        ):  # the next pass will report it
            copy(*args, **kwargs)
        return probe.found


class _Probe(HookTracer):
    """Where a function refuses a float that comes from a made-up input, casts it and goes on."""

    def __init__(self, recorder: Recorder, guessed: dict[str, InputSpec]) -> None:
        super().__init__(recorder)
        self.found: dict[str, InputSpec] = {}
        self._guessed = guessed

    def call_function(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            return super().call_function(func, args, kwargs)
        except Exception as error:
            if not symptoms.mentions_dtypes(error):
                raise
            dtype = torch.bool if symptoms.needs_booleans(error) else torch.int64
            for operand in flatten([args, list(kwargs.values())]):
                name = next(self._inputs_behind(operand), None)
                if name is not None and operand.is_floating_point():
                    with suppress(Exception):
                        cast = self._with_cast(operand, dtype, (args, kwargs))
                        result = super().call_function(func, *cast)
                        self.found[name] = replace(self._guessed[name], dtype=dtype, fixed=True)
                        return result
            raise

    def _with_cast(self, operand: Tensor, dtype: torch.dtype, arguments: Any) -> Any:
        with self.dispatch_mode.aside():
            cast = operand.to(dtype)
        return torch_private.map_instances(Tensor, lambda t: cast if t is operand else t, arguments)

    def _inputs_behind(self, tensor: Tensor) -> Iterator[str]:
        reached = self.dispatch_mode.state_of(tensor).origins()
        seen = set(reached)
        for step in reached:
            if step.kind == "input" and step.name in self._guessed:
                yield step.name
            reached += [source for source in step.sources if source not in seen]
            seen.update(step.sources)
