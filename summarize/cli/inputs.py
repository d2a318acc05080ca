"""What the -i options mean beyond one size each: rows of a comparison, and advice on a failure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from summarize.api.errors import ForwardError
from summarize.loaders.inputs.sizes import InputSize
from summarize.loaders.models.loaded import LoadedModel
from summarize.records.messages import error_with_terms, message_of

if TYPE_CHECKING:
    from summarize.loaders.inputs.choose import ChosenInputs


@contextmanager
def model_inputs(
    loaded: LoadedModel, sizes: list[InputSize], *, will_resize: bool = False
) -> Iterator[ChosenInputs]:
    """Yield the model's inputs. If `forward` fails in the block, name our guesses as -i options."""
    from summarize.loaders.inputs.choose import choose_inputs

    inputs = choose_inputs(loaded, sizes, will_resize=will_resize)
    try:
        yield inputs
    except ForwardError as error:
        if not inputs.guessed:
            raise
        flags = " ".join(f"-i {s.name}={'x'.join(map(str, s.shape))}" for s in inputs.guessed)
        advice = f"summarize guessed {flags}. If the model takes others, give them that way."
        if sizes:
            advice += " With no -i at all, the table shows their layout."
        raise error_with_terms(ValueError, message_of(error), f"\n\n{advice}") from error


def sizes_by_row(loaded: LoadedModel, sizes: list[InputSize]) -> list[list[InputSize]]:
    """Divide the -i options of `compare` into rows. An input that is given again starts a row."""
    from summarize.capture.inputs import parameters_of

    parameters = parameters_of(loaded.model.forward).values()
    required = {p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL}
    unnamed_per_row = len(required - {size.name for size in sizes}) or 1
    by_input: dict[str | int, list[InputSize]] = defaultdict(list)
    for index, size in enumerate(size for size in sizes if size.name is None):
        by_input[index % unnamed_per_row].append(size)
    for size in sizes:
        if size.name:
            by_input[size.name].append(size)
    rows = max(map(len, by_input.values()), default=1)
    if any(len(given) not in (1, rows) for given in by_input.values()):
        raise ValueError("give each input either once, or once for each row")
    return [[given[row % len(given)] for given in by_input.values()] for row in range(rows)]
