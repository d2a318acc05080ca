"""From the -i options to the inputs of a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from summarize.api.errors import ForwardError
from summarize.cli.arguments import Size
from summarize.loaders.models.loaded import Built
from summarize.records.messages import error_with_terms, message_of


class Call(NamedTuple):
    """The arguments that give `summary` its inputs. `guessed` are the sizes that we chose."""

    options: dict[str, Any]
    notes: tuple[str, ...] = ()
    guessed: tuple[Size, ...] = ()
    is_partly_given: bool = False

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except ForwardError as error:
            if not self.guessed:
                raise
            flags = " ".join(f"-i {s.name}={'x'.join(map(str, s.shape))}" for s in self.guessed)
            advice = f"summarize guessed {flags}. If the model takes others, give them that way."
            advice += " With no -i at all, the table shows their layout." * self.is_partly_given
            raise error_with_terms(ValueError, message_of(error), f"\n\n{advice}") from error


def call_for(target: Built, sizes: list[Size], *, is_resized: bool = False) -> Call:
    """Sizes without a name go to `forward` in order, or replace its usual inputs in order."""
    if target.declaring is not None:
        return _guessed_call(target, sizes, is_resized=is_resized)
    if len(sizes) > len(target.usual_inputs) and not any(size.name for size in sizes):
        return Call({"input_size": [s.shape for s in sizes], "dtypes": [s.dtype for s in sizes]})
    named = _by_name(sizes, target.model, list(target.usual_inputs))
    return Call(_options(_beside(target.usual_inputs, named), named))


def _guessed_call(target: Built, sizes: list[Size], *, is_resized: bool) -> Call:
    from summarize.loaders.inputs.guess import guess_inputs
    from summarize.loaders.inputs.interface import Declared
    from summarize.loaders.inputs.shapes import shapes_for

    declared = Declared(target.declaring)
    if not (declared.arguments or sizes):
        return Call({})
    named = _by_name(sizes, target.declaring, declared.leading)
    given: dict[str, Any] = {name: size.shape for name, size in named.items()}
    if "attention_mask" in given and "input_ids" in declared.leading:
        given.setdefault("input_ids", given["attention_mask"])
    has_axes = any(not isinstance(n, int) for shape in given.values() for n in shape)
    if has_axes or "inputs_embeds" in given:
        usual = {name: shapes_for(name, declared, 1)[0] for name in declared.leading}
        shapes, data, notes = _beside(usual, named) | given, {}, tuple[str, ...]()
        if left_out := [name for name in declared.main if name not in shapes and has_axes]:
            notes = (f"With named axes it ran without {' and '.join(left_out)}.",)
        if "inputs_embeds" in named and "input_ids" not in named:
            shapes.pop("input_ids", None)
    else:
        guess, notes = guess_inputs(declared, given, is_resized=is_resized)
        shapes, data = guess.sizes, guess.data
    guessed = [Size(name, shape, None) for name, shape in shapes.items() if name not in named]
    options = _options(shapes, named) | {"input_kwargs": data}
    return Call(options, notes, tuple(guessed), is_partly_given=bool(named))


def _by_name(sizes: list[Size], model: Any, usual: list[str]) -> dict[str, Size]:
    from summarize.capture.inputs import positional_names

    unnamed = [size for size in sizes if size.name is None]
    names = usual if len(usual) >= len(unnamed) else positional_names(model, len(unnamed))
    named = dict(zip(names, unnamed)) | {size.name: size for size in sizes if size.name}
    if len(named) < len(sizes):
        raise ValueError("an input is given twice")
    return named


def _beside(usual: dict[str, tuple[int, ...]], named: dict[str, Size]) -> dict[str, Any]:
    """The given shapes, and the usual ones with their batch."""
    batch = next((size.shape[:1] for size in named.values()), (1,))
    shapes = {name: (*batch, *shape[1:]) for name, shape in usual.items()}
    return shapes | {name: size.shape for name, size in named.items()}


def _options(shapes: dict[str, Any], named: dict[str, Size]) -> dict[str, Any]:
    dtypes = {name: size.dtype for name, size in named.items() if name in shapes}
    return {"input_size": shapes, "dtypes": dtypes} if shapes else {}


def alternatives(target: Built, sizes: list[Size]) -> list[list[Size]]:
    """The sizes for each row of a comparison. An input that is given again starts another."""
    from summarize.capture.inputs import parameters_of

    parameters = parameters_of(target.model.forward).values()
    required = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    places = len(set(required) - {size.name for size in sizes}) or 1
    by_input: dict[str | int, list[Size]] = defaultdict(list)
    for at, size in enumerate(size for size in sizes if size.name is None):
        by_input[at % places].append(size)
    for size in sizes:
        if size.name:
            by_input[size.name].append(size)
    rows = max(map(len, by_input.values()), default=1)
    if any(len(given) not in (1, rows) for given in by_input.values()):
        raise ValueError("give each input either once, or once for each row")
    return [[given[row % len(given)] for given in by_input.values()] for row in range(rows)]
