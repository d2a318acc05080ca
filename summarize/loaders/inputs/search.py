"""Trying the forms of a model's inputs, in shape-only passes, until one goes through."""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from summarize.capture.forward import RunOptions, RunResult
from summarize.capture.input_search import inputs_behind, run_mending_inputs
from summarize.capture.inputs import prepare_inputs
from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs import auxiliary
from summarize.loaders.inputs.corrections import mended
from summarize.loaders.inputs.interface import Declared, Medium, medium_of
from summarize.loaders.inputs.shapes import shapes_for
from summarize.records import symptoms
from summarize.records.graph import Graph, lineage

_MOST_TRIES = 40
_SETUP = RunOptions("eval")
_MAY_HELP = (
    "guidance",
    "class_labels",
    "added_cond",
    "decoder_input_values",
    "use_cache",
    "bbox",
    "lang_ids",
    "visual_",
    "image_attention_mask",
)
_NEVER_ADDED = (
    "inputs_embeds",
    "labels",
    "cache",
    "past_key",
    "position_ids",
    "output_",
    "return_",
)

# For each input its shape, or for one that describes others the number of its form.
Plan = Mapping[str, Shape | int]


@dataclass(frozen=True)
class Guess:
    """Inputs of which the size is enough, and those whose values matter."""

    sizes: dict[str, Shape]
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    plan: Plan
    guess: Guess
    run: RunResult
    counts: dict[Medium, int]


class Search:
    """Best first: it goes on from whichever plan took the model furthest."""

    def __init__(self, declared: Declared, given: Mapping[str, Shape], batch: int) -> None:
        self._declared, self._given, self._batch = declared, given, batch

    def run(self, names: list[str], *, with_all_towers: bool = True) -> Trial:
        """The first trial that goes through, or else the one that came furthest."""
        names = names + list(filter(auxiliary.is_essential, self._declared.arguments))
        first: Plan = {**{name: self._options(name, {})[0] for name in names}, **self._given}
        order = itertools.count()
        pending: list[tuple[tuple[int, ...], int, Plan]] = [((), next(order), first)]
        trials: list[Trial] = []
        while pending and len(trials) < _MOST_TRIES:
            plan = heapq.heappop(pending)[2]
            if any(plan == trial.plan for trial in trials):
                continue
            trial = self._try(plan)
            trials.append(trial)
            wants_more = with_all_towers and self._has_more_to_show(trial)
            if trial.run.failure is None and not wants_more:
                return trial
            rank = tuple(-figure for figure in _progress(trial))
            for plan in self._neighbours(trial):
                heapq.heappush(pending, (rank, next(order), plan))
        return max(trials, key=_progress)

    def guess(self, plan: Plan, counts: dict[Medium, int], given: Mapping[str, Shape]) -> Guess:
        sizes = {name: shape for name, shape in plan.items() if not isinstance(shape, int)}
        if counts:
            *rest, length = sizes["input_ids"]
            sizes["input_ids"] = (*rest, length + sum(counts.values()))
        sizes |= given
        plan = {name: form for name, form in plan.items() if name not in given}
        data = {}
        if counts:
            data["input_ids"] = auxiliary.text_with(sizes["input_ids"], counts, self._declared)
        for name, number in plan.items():
            if isinstance(number, int):
                values = auxiliary.values_for(name, sizes, counts, self._declared) or []
                data |= {name: values[number]} if number < len(values) else {}
        return Guess({name: shape for name, shape in sizes.items() if name not in data}, data)

    def _options(self, name: str, sizes: Mapping[str, Shape]) -> list[Shape | int]:
        values = auxiliary.values_for(name, sizes or {"": (1, 1)}, {}, self._declared)
        if values is None:
            return list(shapes_for(name, self._declared, self._batch))
        return list(range(len(values) + 1))  # the last leaves it out

    def _try(self, plan: Plan) -> Trial:
        """Media take one token each at first, and then as many as their towers gave vectors."""
        declared = self._declared
        media = [medium for name in plan if (medium := medium_of(name)) not in (None, "text")]
        has_places = "image_embeds_position_mask" in declared.arguments
        counts: dict[Medium, int] = {
            medium: 1
            for medium in media
            if medium and "input_ids" in plan
            if has_places or declared.token_for(medium) is not None
        }
        for _ in range(len(counts) + 1):
            guess = self.guess(plan, counts, {})
            inputs = prepare_inputs(declared.model, guess.sizes or None, None, guess.data, None)
            assert inputs is not None
            run, _ = run_mending_inputs(
                declared.model, replace(inputs, batch_was_added=True), _SETUP
            )
            trial = Trial(plan, guess, run, counts)
            counts = {m: self._vectors(trial, m) or n for m, n in counts.items()}
            if counts == trial.counts and run.failure and len(counts) == 1:
                asked = symptoms.tokens_expected(run.failure.error)
                counts = dict.fromkeys(counts, asked) if asked else counts
            if counts == trial.counts:
                break
        return trial

    def _vectors(self, trial: Trial, medium: Medium) -> int:
        """How many of the text's width the medium has become, before it meets the text."""
        graph, width = trial.run.graph, self._declared.width
        own = _downstream(graph, {name for name in trial.plan if medium_of(name) == medium})
        own -= _downstream(graph, {"input_ids"}) | {
            n.name for n in graph.nodes if n.kind == "output"
        }
        for node in reversed(graph.nodes):
            shapes = [
                t.shape for t in node.outputs if node.name in own and t.shape[-1:] == (width,)
            ]
            if shapes:
                return sum(prod(shape[:-1]) for shape in shapes) // self._batch
        return 0

    def _has_more_to_show(self, trial: Trial) -> bool:
        return any(idle_towers(self._declared, trial.run.graph)) and bool(self._unused(trial))

    def _unused(self, trial: Trial) -> list[str]:
        unused = (name for name in self._declared.arguments if name not in trial.plan)
        return [name for name in unused if medium_of(name) == "video"]

    def _neighbours(self, trial: Trial) -> Iterator[Plan]:
        """Plans that differ in one input, those that the failure points to first."""
        plan, failure = trial.plan, trial.run.failure
        sizes = {name: shape for name, shape in plan.items() if not isinstance(shape, int)}

        def varied(name: str) -> list[Plan]:
            options = self._options(name, sizes)
            if failure and name in sizes:
                axes = len(sizes[name]) if _progress(trial)[1] > 1 else None  # as layers took it
                axes = symptoms.axes_expected(failure.error) or axes
                options.sort(key=lambda shape: isinstance(shape, int) or len(shape) != axes)
            return [{**plan, name: option} for option in options]

        def plan_with(name: str, shape: Shape) -> Plan:
            """Pictures of one size, such as an example and a query, keep one size."""
            is_picture = medium_of(name) == "image"
            alike = [n for n in free if is_picture and sizes.get(n) == sizes[name]]
            return {**plan, **dict.fromkeys([name, *alike], shape)}

        if failure is None:
            yield from (varied(name)[0] for name in self._unused(trial))
            return
        words = set(re.findall(r"\w+", f"{failure.error} {failure.line or ''}"))
        unused = [name for name in self._declared.arguments if name not in plan]
        added = [name for name in unused if name in words and not name.startswith(_NEVER_ADDED)]
        if "None" in str(failure.error) or not failure.function:
            added += [name for name in unused if name.startswith(_MAY_HELP)]
        suspects = {*inputs_behind(trial.run.graph, failure), *words}
        free = sorted((n for n in plan if n not in self._given), key=lambda n: n not in suspects)
        columns = [[p for p in varied(name) if p != plan] for name in added + free]
        columns[len(added) : len(added)] = [
            [plan_with(name, shape) for shape in mended(name, sizes[name], failure, self._declared)]
            for name in free
            if name in sizes
        ]
        yield from filter(None, itertools.chain(*itertools.zip_longest(*columns)))


def idle_towers(declared: Declared, graph: Graph) -> Iterator[str]:
    """The parts that are models of their own, and of which nothing ran."""
    busy = {holder for call in graph.calls for holder in lineage(call.module)}
    for path, module in declared.model.named_modules():
        is_tower = hasattr(module, "main_input_name") and any(True for _ in module.parameters())
        if is_tower and path not in busy and path.rpartition(".")[0] in busy:
            yield path


def _progress(trial: Trial) -> tuple[bool, int, int]:
    nodes = trial.run.graph.nodes
    layers = sum(node.kind == "layer" for node in nodes)
    return trial.run.failure is None, layers, sum(node.kind != "input" for node in nodes)


def _downstream(graph: Graph, inputs: set[str]) -> set[str]:
    reached = set(inputs)
    for node in graph.nodes:
        if not reached.isdisjoint(node.sources):
            reached.add(node.name)
    return reached
