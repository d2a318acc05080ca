"""Which tensors of a training checkpoint are the network, and which are a copy of it."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

from summarize.loaders.checkpoints.stored import Stored
from summarize.records.graph import is_within

_TRAINING = frozenset(
    "opt optim optimizer momentum grad gradient rng random callback scheduler scaler extra hyper "
    "hparam".split()
)
_COPY = frozenset({"ema", "swa", "shadow", "averaged", "avg", "best"})
_USUAL_HOLDER = re.compile(r"(model|module|net|network)(_state(_dict)?)?|state_dict")
_FLAT_TRAINING_STATE = re.compile(
    r"(optim|optimizer|(lr_)?scheduler|rng)(_states?)?\..*(?<!weight)(?<!bias)"
    r"|.*\b(exp_avg\w*|momentum_buffer|_extra_state)"
)
_LEARNED = re.compile(r"(?i)(?<!class_)weight|bias|kernel|embed|token")


class Parts(NamedTuple):
    """`copies` are by their names. `rest` is what training needs, or someone kept beside it."""

    network: list[Stored]
    copies: dict[str, list[Stored]]
    rest: list[Stored]


def divided(tensors: list[Stored]) -> Parts:
    kept = [tensor for tensor in tensors if not _is_of_training(tensor)]
    holder = next(
        (t.keys[0] for t in kept if t.keys[1:] and _USUAL_HOLDER.fullmatch(t.keys[0])), ""
    )
    copies = {}
    for name in _possible_copies(kept, holder):
        inside = [tensor for tensor in kept if is_within(tensor.name, name)]
        outside = [tensor for tensor in kept if not is_within(tensor.name, name)]
        if inside and _repeats(name, inside, outside):
            copies[name], kept = inside, outside
    state_dicts = {tensor.keys[:-1] for tensor in kept if _shows_a_state_dict(tensor, holder)}
    network = [t for t in kept if not state_dicts or t.keys[:-1] in state_dicts or t.is_parameter]
    placed = {tensor for some in (network, *copies.values()) for tensor in some}
    return Parts(network, copies, [tensor for tensor in tensors if tensor not in placed])


def _says(words: frozenset[str], name: str) -> bool:
    """Whether one of them is a word of the name, in snake or camel case."""
    own = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return any(word.lower().removesuffix("s") in words for word in own)


def _is_of_training(tensor: Stored) -> bool:
    """A dict's name is trusted, but a layer may have any name."""
    *containers, name = tensor.keys
    labels = containers if "." in name or _LEARNED.search(name) else tensor.keys
    return (
        tensor.is_in_optimizer
        or any(_says(_TRAINING, label) for label in labels)
        or bool(_FLAT_TRAINING_STATE.fullmatch(name))
    )


def _shows_a_state_dict(tensor: Stored, holder: str) -> bool:
    """Whether the dict around it is one. Beside the usual `holder` that takes more proof."""
    *containers, name = tensor.keys
    if "float" in tensor.dtype and holder in ("", tensor.keys[0]) and _LEARNED.search(name):
        return True
    is_of_a_layer = re.search(r"(^|\.)(weight|bias)", name) if holder else "." in name
    is_packed = "_packed_params" in tensor.name  # which holds a tuple
    return bool(is_of_a_layer or is_packed or (containers and tensor.is_parameter))


def _possible_copies(tensors: list[Stored], holder: str) -> list[str]:
    """Innermost first: names that speak of an average, and the dicts beside the usual one."""
    names = {t.keys[0]: None for t in tensors if holder and t.keys[1:] and t.keys[0] != holder}
    for tensor in tensors:
        *containers, name = tensor.keys
        # What lies in a numbered block is a layer, whatever it is called.
        path = [*containers, *takewhile(lambda part: not part.isdecimal(), name.split(".")[:-1])]
        for at, part in enumerate(path):
            if _says(_COPY, part) and "pool" not in part.lower():
                names[".".join(path[: at + 1])] = None
    return sorted(names, key=lambda name: -name.count("."))


def _repeats(name: str, copy: list[Stored], others: list[Stored]) -> bool:
    """Whether most of the copy is among the others too: by shape, and by name if in doubt."""
    names: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for tensor in others:
        names[tensor.shape].append(_letters(tensor.name))
    repeated = [tensor for tensor in copy if tensor.shape in names]
    is_a_dict = all(is_within(".".join(tensor.keys[:-1]), name) for tensor in copy)
    if not (is_a_dict and _says(_COPY, name)):
        ends = {t: _letters(t.name.removeprefix(name).removeprefix(".module.")) for t in repeated}
        repeated = [t for t in repeated if any(n.endswith(ends[t]) for n in names[t.shape])]
        if len(repeated) < min(3, len(others)):
            return False
    return 2 * sum(tensor.count for tensor in repeated) > sum(tensor.count for tensor in copy)


def _letters(name: str) -> str:
    """Some averages drop the dots from their names."""
    return re.sub(r"[._]", "", name)
