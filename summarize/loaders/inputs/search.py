"""Search for inputs that a model accepts, by running it on shape-only tensors again and again."""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

from summarize.capture.forward import RunOptions, RunResult
from summarize.capture.input_search import inputs_behind, run_adjusting_inputs
from summarize.capture.inputs import prepare_inputs
from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs import auxiliary
from summarize.loaders.inputs.auxiliary import Placeholders, Shapes
from summarize.loaders.inputs.corrections import corrected_shapes
from summarize.loaders.inputs.interface import Modality, ModelInterface, modality_of
from summarize.loaders.inputs.shapes import likely_shapes
from summarize.records import symptoms
from summarize.records.failure import Failure
from summarize.records.graph import Graph
from summarize.records.paths import lineage

_MAX_ATTEMPTS = 40
# Prefixes of optional arguments that a model may need, though its error does not name them.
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
# Prefixes of arguments that we never pass, even if an error names them.
_NEVER_ADDED = (
    "inputs_embeds",
    "labels",
    "cache",
    "past_key",
    "position_ids",
    "output_",
    "return_",
)

# One point of the search. It has a shape for each input, except for a mask or the like, whose
# value depends on the others. For that it has an index into `auxiliary.likely_values`.
Candidate = Mapping[str, Shape | int]


class GuessedInputs(NamedTuple):
    """Arguments for `forward`: those of which a shape is enough, and those whose values matter."""

    shapes: dict[str, Shape]
    data: dict[str, object]


class Attempt(NamedTuple):
    """A candidate, the inputs that were made from it, and how the model ran on them."""

    candidate: Candidate
    placeholders: Placeholders
    inputs: GuessedInputs
    result: RunResult


class _Progress(NamedTuple):
    """How far the model ran. Greater is better."""

    succeeded: bool
    layers: int
    steps: int


class InputSearch:
    """A best-first search: it varies whichever candidate took the model furthest.

    The shapes in `fixed` are never varied.
    """

    def __init__(self, interface: ModelInterface, fixed: Shapes, batch: int) -> None:
        self._interface, self._fixed, self._batch = interface, fixed, batch

    def run(self, names: list[str], *, reach_all_towers: bool = True) -> Attempt:
        """Start from these arguments. Return the first attempt that succeeds, or the furthest.

        With `reach_all_towers`, go on after a success if a video might run more of the model.
        """
        names = names + list(filter(auxiliary.is_usually_needed, self._interface.arguments))
        first: Candidate = {**{name: self._choices(name, {})[0] for name in names}, **self._fixed}
        order = itertools.count()  # breaks ties: first in, first out
        queue: list[tuple[tuple[int, ...], int, Candidate]] = [((), next(order), first)]
        attempts: list[Attempt] = []
        while queue and len(attempts) < _MAX_ATTEMPTS:
            _, _, candidate = heapq.heappop(queue)
            if any(candidate == attempt.candidate for attempt in attempts):
                continue
            attempt = self._try(candidate)
            attempts.append(attempt)
            if failure := attempt.result.failure:
                following = self._after_failure(attempt, failure)
            else:
                following = self._with_video(attempt) if reach_all_towers else []
                if not following:
                    return attempt
            priority = tuple(-figure for figure in _progress(attempt))
            for candidate in following:
                heapq.heappush(queue, (priority, next(order), candidate))
        return max(attempts, key=_progress)

    def inputs_for(
        self, candidate: Candidate, placeholders: Placeholders, given: Shapes
    ) -> GuessedInputs:
        """Make the inputs that a candidate describes. The `given` shapes override its own."""
        shapes = _shapes_in(candidate)
        if placeholders:
            *batch, length = shapes["input_ids"]
            shapes["input_ids"] = (*batch, length + sum(placeholders.values()))
        shapes |= given
        data: dict[str, object] = {}
        if placeholders:
            text = shapes["input_ids"]
            data["input_ids"] = auxiliary.token_ids(text, placeholders, self._interface)
        for name, index in candidate.items():
            if isinstance(index, int) and name not in given:
                values = auxiliary.likely_values(name, shapes, placeholders, self._interface)
                if values and index < len(values):
                    data[name] = values[index]
        return GuessedInputs({name: s for name, s in shapes.items() if name not in data}, data)

    def _choices(self, name: str, shapes: Shapes) -> list[Shape | int]:
        """What a candidate can have for this argument, beside inputs of these shapes."""
        values = auxiliary.likely_values(name, shapes or {"": (1, 1)}, {}, self._interface)
        if values is None:
            return list(likely_shapes(name, self._interface, self._batch))
        return list(range(len(values) + 1))  # the last index leaves the argument out

    def _try(self, candidate: Candidate) -> Attempt:
        """Run the model on a candidate, and repeat until the text has the right placeholders.

        Each modality gets one placeholder token at first, and then one for each embedding that its
        tower made.
        """
        model = self._interface.model
        placeholders = dict.fromkeys(self._modalities_in_text(candidate), 1)
        for _ in range(len(placeholders) + 1):
            guessed = self.inputs_for(candidate, placeholders, {})
            inputs = prepare_inputs(model, guessed.shapes or None, None, guessed.data, None)
            assert inputs is not None
            inputs = replace(inputs, batch_was_added=True)  # or a failure would add a batch axis
            result, _ = run_adjusting_inputs(model, inputs, RunOptions("eval"))
            attempt = Attempt(candidate, placeholders, guessed, result)
            placeholders = self._placeholders_needed(attempt)
            if placeholders == attempt.placeholders:
                break
        return attempt

    def _modalities_in_text(self, candidate: Candidate) -> Iterator[Modality]:
        """Yield the modalities of the inputs for which the text must have placeholder tokens."""
        if "input_ids" not in candidate:
            return
        has_position_mask = "image_embeds_position_mask" in self._interface.arguments
        for modality in map(modality_of, candidate):
            if modality is None or modality == "text":
                continue
            if has_position_mask or self._interface.placeholder_token(modality) is not None:
                yield modality

    def _placeholders_needed(self, attempt: Attempt) -> dict[Modality, int]:
        needed = {
            modality: self._count_embeddings(attempt, modality) or count
            for modality, count in attempt.placeholders.items()
        }
        failure = attempt.result.failure
        # If the graph tells nothing new, the error may name the number.
        is_stuck = needed == attempt.placeholders and len(needed) == 1
        if failure and is_stuck and (expected := symptoms.tokens_expected(failure.error)):
            return dict.fromkeys(needed, expected)
        return needed

    def _count_embeddings(self, attempt: Attempt, modality: Modality) -> int:
        """How many vectors of the text's width a modality became, before it met the text."""
        graph = attempt.result.graph
        width = self._interface.setting("hidden_size d_model", "text")
        inputs = {name for name in attempt.candidate if modality_of(name) == modality}
        before_text = _downstream(graph, inputs) - _downstream(graph, {"input_ids"})
        for node in reversed(graph.nodes):
            if node.name in before_text and node.kind != "output":
                shapes = [output.shape for output in node.outputs if output.shape[-1:] == (width,)]
                if shapes:
                    return sum(prod(shape[:-1]) for shape in shapes) // self._batch
        return 0

    def _with_video(self, attempt: Attempt) -> list[Candidate]:
        """Candidates that add a video to a successful attempt, if a tower did not run in it."""
        if not idle_towers(self._interface, attempt.result.graph):
            return []
        candidate = attempt.candidate
        return [
            {**candidate, name: self._choices(name, _shapes_in(candidate))[0]}
            for name in self._interface.arguments
            if name not in candidate and modality_of(name) == "video"
        ]

    def _after_failure(self, attempt: Attempt, failure: Failure) -> list[Candidate]:
        """Candidates that differ from a failed one in one input, the most promising first."""
        candidate = attempt.candidate
        words = set(re.findall(r"\w+", f"{failure.error} {failure.line or ''}"))
        absent = [name for name in self._interface.arguments if name not in candidate]
        to_add = [name for name in absent if name in words and not name.startswith(_NEVER_ADDED)]
        if "None" in str(failure.error) or not failure.function:
            to_add += [name for name in absent if name.startswith(_MAY_HELP)]
        suspects = {*inputs_behind(attempt.result.graph, failure), *words}
        to_vary = [name for name in candidate if name not in self._fixed]
        to_vary.sort(key=lambda name: name not in suspects)
        groups = [
            *(self._with_other_choices(attempt, failure, name) for name in to_add),
            *(self._with_corrections(candidate, failure, name) for name in to_vary),
            *(self._with_other_choices(attempt, failure, name) for name in to_vary),
        ]
        # Take the first of each group, then the second of each, and so on.
        return [other for tier in itertools.zip_longest(*groups) for other in tier if other]

    def _with_other_choices(self, attempt: Attempt, failure: Failure, name: str) -> list[Candidate]:
        """Candidates with each other choice for `name`, first those with the likely axes."""
        shapes = _shapes_in(attempt.candidate)
        choices = self._choices(name, shapes)
        if name in shapes:
            axes = symptoms.axes_expected(failure.error)
            if not axes and _progress(attempt).layers > 1:
                axes = len(shapes[name])  # some layers took it with this many
            choices.sort(key=lambda choice: isinstance(choice, int) or len(choice) != axes)
        current = attempt.candidate.get(name)
        return [{**attempt.candidate, name: choice} for choice in choices if choice != current]

    def _with_corrections(
        self, candidate: Candidate, failure: Failure, name: str
    ) -> list[Candidate]:
        """Candidates in which `name` has a shape that the error asks for."""
        shape = candidate[name]
        if isinstance(shape, int):
            return []
        names = [name]
        if modality_of(name) == "image":
            # Images of one size, such as an example and a query, keep one size.
            names = [n for n in candidate if n not in self._fixed and candidate[n] == shape]
        corrections = corrected_shapes(name, shape, failure, self._interface)
        return [{**candidate, **dict.fromkeys(names, corrected)} for corrected in corrections]


def idle_towers(interface: ModelInterface, graph: Graph) -> list[str]:
    """The paths of the submodels, such as a vision tower, that have weights and did not run."""
    ran = {path for call in graph.calls for path in lineage(call.module)}
    return [
        path
        for path, module in interface.model.named_modules()
        if path not in ran and path.rpartition(".")[0] in ran
        if hasattr(module, "main_input_name") and list(module.parameters())
    ]


def _shapes_in(candidate: Candidate) -> dict[str, Shape]:
    return {name: shape for name, shape in candidate.items() if not isinstance(shape, int)}


def _progress(attempt: Attempt) -> _Progress:
    nodes = attempt.result.graph.nodes
    return _Progress(
        succeeded=attempt.result.failure is None,
        layers=sum(node.kind == "layer" for node in nodes),
        steps=sum(node.kind != "input" for node in nodes),
    )


def _downstream(graph: Graph, inputs: set[str]) -> set[str]:
    """The names of these inputs, and of every node that depends on one of them."""
    reached = set(inputs)
    for node in graph.nodes:
        if not reached.isdisjoint(node.sources):
            reached.add(node.name)
    return reached
