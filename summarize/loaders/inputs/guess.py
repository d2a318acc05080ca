"""Guess the inputs of a model of transformers or diffusers, from its `forward` and its `config`."""

from __future__ import annotations

from summarize.loaders.inputs.auxiliary import Shapes, min_text_length
from summarize.loaders.inputs.interface import ModelInterface, modality_of
from summarize.loaders.inputs.search import Attempt, GuessedInputs, InputSearch, idle_towers
from summarize.loaders.inputs.shapes import MIN_PATCHES, takes_patches
from summarize.records.messages import Message


def guess_inputs(
    interface: ModelInterface, given: Shapes, will_resize: bool
) -> tuple[GuessedInputs, list[Message]]:
    """Return inputs that include the `given` shapes, and notes on what they leave out.

    Optional images, video and audio are left out if the model fails with them, if the given text
    is too short for their placeholder tokens, or if `will_resize` is set and the values of some
    input depend on their size.
    """
    # The text gets its given length afterwards, so that a mistake in it does not start a search.
    fixed = {
        name: given[name]
        for name in interface.likely_inputs
        if name in given and modality_of(name) != "text"
    }
    search = InputSearch(interface, fixed, _batch_size(given, interface))
    best = search.run(interface.likely_inputs)

    not_optional = {*interface.main_inputs, *interface.required, *given}
    needed = [name for name in interface.likely_inputs if name in not_optional]
    optional = [name for name in best.candidate if name not in needed and modality_of(name)]
    if optional and (reason := _reason_to_leave_out(best, given, will_resize)):
        without = search.run(needed, reach_all_towers=False)
        if without.result.failure is None:
            note = f"It ran without {' and '.join(optional)}, {reason}."
            inputs = search.inputs_for(without.candidate, without.placeholders, given)
            return inputs, [Message("source", note)]

    inputs = search.inputs_for(best.candidate, best.placeholders, given)
    if best.result.failure is None and (idle := idle_towers(interface, best.result.graph)):
        note = f"No input that summarize could guess reaches {', '.join(idle)}. Name one with -i."
        return inputs, [Message("source", note)]
    return inputs, []


def _batch_size(given: Shapes, interface: ModelInterface) -> int:
    """The batch size of the given inputs, or 1.

    The text is asked first: one example may have several images, and they may come as patches.
    """
    for name in sorted(given, key=lambda name: modality_of(name) != "text"):
        may_be_patches = takes_patches(interface) and modality_of(name) in ("image", "video")
        if given[name] and not (may_be_patches and given[name][0] >= MIN_PATCHES):
            return given[name][0]
    return 1


def _reason_to_leave_out(attempt: Attempt, given: Shapes, will_resize: bool) -> str | None:
    """Why the optional images, video and audio cannot stay, as the end of a sentence."""
    if attempt.result.failure:
        return "as no size that summarize tried fits. Give one with -i NAME=SIZE"
    if will_resize and attempt.inputs.data:
        return "whose places in the text cannot be resized"
    length = min_text_length(attempt.placeholders)
    if attempt.placeholders and "input_ids" in given and given["input_ids"][-1] < length:
        return f"for which the text needs {length:,} tokens or more"
    return None
