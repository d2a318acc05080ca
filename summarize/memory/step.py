"""A training step on shape-only tensors, with the real autograd and the real optimizer."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from summarize.capture.forward import hooked, set_mode
from summarize.capture.inputs import Inputs
from summarize.capture.model_copy import ModelCopy
from summarize.capture.recording.modules import ModuleIndex
from summarize.capture.recording.recorder import Recorder
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import CPU, TensorMeta, contiguous_strides
from summarize.memory import torch_internals
from summarize.memory.cuda import as_on_cuda
from summarize.memory.labels import usual_labels
from summarize.memory.loop import LoopTracer
from summarize.memory.optimizers import Optimizers
from summarize.memory.ranks import Rank, Replica, Shard, blocks_of
from summarize.memory.run import Run
from summarize.memory.settings import Training
from summarize.records.memory import Footprint


def simulate(model: nn.Module, inputs: Inputs, training: Training) -> Footprint:
    if training.trains:
        torch_internals.load_what_optimizers_load()
    dispatch_mode = ShapeMode(may_execute=True, on_cpu=True)
    footprint = _simulate(dispatch_mode, model, inputs, training)
    dispatch_mode.settle(failed=False)
    return footprint


def _simulate(
    dispatch_mode: ShapeMode, model: nn.Module, inputs: Inputs, training: Training
) -> Footprint:
    recorder, twin = Recorder(dispatch_mode), ModelCopy(dispatch_mode)
    tracer = LoopTracer(recorder, on_cuda=training.on_cuda)
    with hooked(twin, tracer, model) as copy, dispatch_mode.aside():
        # They may refer to the model itself, as a weight penalty or parameter groups do.
        functions = {
            name: twin.of(getattr(training, name)) for name in ("optimizer", "loss", "step")
        }
        training = replace(
            training, **functions, wrapped=twin.of(training.wrapped) if training.step else copy
        )
        for parameter in model.parameters():
            torch_internals.copy_gradient_hooks(parameter, twin.of)
        arguments = _with_labels(dispatch_mode, inputs.realize(dispatch_mode, twin), training)
        twin.seal()
        on_device = (
            as_on_cuda(dispatch_mode, training.generation) if training.on_cuda else nullcontext()
        )
        with dispatch_mode, torch.enable_grad(), torch_private.optimized_execution(False):
            set_mode(recorder, copy, "train" if training.trains else "eval")
            for parameter in copy.parameters():
                parameter.grad = None  # a step starts without any
            tracer.model, tracer.rank = copy, Rank(dispatch_mode, copy)
            args, kwargs = inputs.split(arguments)
            if any(map(is_lazy, copy.parameters())):
                with tracer, torch.no_grad():
                    copy(*args, **kwargs)
            tracer.rank = _rank(dispatch_mode, copy, twin, training)
            optimizers = Optimizers(tracer.rank.as_optimized, twin.copies)
            if training.on_cuda:
                dispatch_mode.tracker.keep_history()
            with tracer, on_device, optimizers.watched():
                run = Run(copy, (args, kwargs), training, tracer, optimizers)
        module_index = ModuleIndex(
            recorder, {"": copy}, twin.originals, twin.unpacker.weight_formats
        )
        return run.footprint(module_index)


def _with_labels(dispatch_mode: ShapeMode, arguments: dict[str, Any], training: Training) -> Any:
    if training.labels is None:
        return arguments
    name, kind = training.labels
    shape, dtype = usual_labels(arguments)[kind]
    meta = TensorMeta(shape, contiguous_strides(shape), dtype, CPU)
    return {**arguments, name: dispatch_mode.made_up(meta, 0)}


def _rank(dispatch_mode: ShapeMode, model: nn.Module, twin: ModelCopy, training: Training) -> Rank:
    if training.shard == "fsdp":
        own = {
            module: sharding.keeps_gathered
            for module in model.modules()
            if (sharding := torch_internals.sharding_of(twin.originals[id(module)]))
        }
        blocks = own or dict.fromkeys(blocks_of(model), False)
        stored = {
            id(shape_tensor): p
            for p, shape_tensor in twin.unpacker.shape_tensors.items()
            if p.sharded
        }
        return Shard(dispatch_mode, model, blocks, training.ranks, training.autocast, stored)
    if twin.unpacker.is_sharded:
        raise ValueError(
            "of sharded steps only FSDP's are simulated: "
            "pass the model before it is sharded, with gpus and shard"
        )
    if training.shard == "ddp" and training.trains:
        return Replica(dispatch_mode, model, as_views=training.gradients_as_views)
    return Rank(dispatch_mode, model)
