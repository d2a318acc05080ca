"""The notes under a memory report: what its figures leave out, and why they may be rough."""

from __future__ import annotations

from collections.abc import Iterator

from summarize.memory.settings import Training
from summarize.records.cards import CONTEXT_BYTES, MARGIN
from summarize.records.memory import Footprint
from summarize.records.units import bytes_text, listing

_NOTABLE_GROWTH = 1024  # a list of losses grows by less
_MOST_NAMES = 3


def notes_on(footprint: Footprint, training: Training) -> Iterator[str]:
    if card := training.card:
        yield (
            f"The room is the {bytes_text(card.offered_bytes)} that the card offers, less "
            f"{bytes_text(CONTEXT_BYTES)} for the CUDA context and a margin of {MARGIN:.0%}."
        )
    if not training.on_cuda:
        yield "Left out: kernels' scratch space. For a GPU, name it or ask for the device cuda."
    else:
        left_out = ["the scratch space of cuDNN"]
        if not card:
            left_out.append("the CUDA context")
        if training.ranks > 1:
            left_out.append("NCCL's buffers")
        yield f"Left out: {' and '.join(left_out)}."
    if training.shard == "fsdp" and training.on_cuda:
        yield "This follows fully_shard. FullyShardedDataParallel can reserve much more."
    if paths := footprint.unreached:
        yield (
            f"The step never reaches {listing(paths, _MOST_NAMES, quote='')}. Those weights are "
            "trainable, but no gradient or optimizer state is counted for them."
        )
    if footprint.growth_bytes >= _NOTABLE_GROWTH:
        yield (
            f"The loop never settles: each iteration keeps {bytes_text(footprint.growth_bytes)} "
            "more, as when outputs are gathered in a list. The figures are those of its start."
        )
    for applies, reason in (
        (footprint.has_workspaces, "recurrent kernels keep workspaces that we can only estimate"),
        (footprint.guessed, "values that come from the weights were replaced with stand-ins"),
        (footprint.varies, "the model runs different layers from one step to the next"),
        (footprint.never_updates, "no optimizer was seen to step, so none of its state is counted"),
        (footprint.may_be_skipped, "the step read a number that we made up, and never trained"),
        *((True, doubt) for doubt in footprint.doubts),
    ):
        if applies:
            yield f"The peak is rough: {reason}."
