"""Inputs for a hub model, from what it declares: the names in its `forward`, and its settings."""

from __future__ import annotations

from collections.abc import Mapping

from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.auxiliary import room_for
from summarize.loaders.inputs.interface import Declared, medium_of
from summarize.loaders.inputs.search import Guess, Search, Trial, idle_towers
from summarize.loaders.inputs.shapes import FEWEST_PATCHES, takes_patches


def guess_inputs(
    declared: Declared, given: Mapping[str, Shape], *, is_resized: bool
) -> tuple[Guess, tuple[str, ...]]:
    """The inputs, with notes. If they are to be resized, none may hang on the size of another."""
    # The text is sized afterwards, so that a slip in its length does not send us searching.
    fixed = {name: given[name] for name in declared.main if name in given}
    fixed = {name: shape for name, shape in fixed.items() if medium_of(name) != "text"}
    search = Search(declared, fixed, _batch_of(given, declared))
    trial = search.run(declared.main)
    needed = [n for n in declared.main if n in (*declared.leading, *declared.required, *given)]
    media = [name for name in trial.plan if name not in needed and medium_of(name)]
    if media and (reason := _reason_to_drop(trial, given, is_resized=is_resized)):
        plain = search.run(needed, with_all_towers=False)
        if plain.run.failure is None:
            note = f"It ran without {' and '.join(media)}, {reason}."
            return search.guess(plain.plan, plain.counts, given), (note,)
    idle = [] if trial.run.failure else list(idle_towers(declared, trial.run.graph))
    note = f"No input that summarize could guess reaches {', '.join(idle)}. Name one with -i."
    return search.guess(trial.plan, trial.counts, given), (note,) * bool(idle)


def _batch_of(given: Mapping[str, Shape], declared: Declared) -> int:
    """The text's, if that is given: it may hold several images, and they may come as patches."""
    for name in sorted(given, key=lambda name: medium_of(name) != "text"):
        is_of_patches = takes_patches(declared) and medium_of(name) in ("image", "video")
        if given[name] and not (is_of_patches and given[name][0] >= FEWEST_PATCHES):
            return given[name][0]
    return 1


def _reason_to_drop(trial: Trial, given: Mapping[str, Shape], *, is_resized: bool) -> str:
    if trial.run.failure:
        return "as no size that summarize tried fits. Give one with -i NAME=SIZE"
    if is_resized and trial.guess.data:
        return "whose places in the text cannot be resized"
    room = room_for(trial.counts)
    if trial.counts and given.get("input_ids", (room,))[-1] < room:
        return f"for which the text needs {room:,} tokens or more"
    return ""
