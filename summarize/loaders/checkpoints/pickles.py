"""What torch.save, torch.jit.save and torch.export.save write. No code runs without `--trust`."""

from __future__ import annotations

import pickle
import struct
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn, serialization

from summarize.engine.tensors.meta import dtype_name
from summarize.engine.tensors.weight_formats import wrapper_of_tensors
from summarize.loaders.checkpoints.stored import Stored
from summarize.records import symptoms
from summarize.records.units import listing

Keys = tuple[str, ...]
_DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, struct.error, UnicodeError, EOFError),
    *(RuntimeError, LookupError, OSError, TypeError, AssertionError),
)
_OF_SETTINGS = ("argparse", "datetime", "numpy", "omegaconf", "pathlib", "types", "typing")


class _Unread:
    """Stands for the settings, metrics and random states beside a network, so no code runs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def contents_of(path: Path, *, trust: bool) -> tuple[list[Stored], dict[str, nn.Module]]:
    """All its tensors, and the whole models among which some of them lie."""
    tensors: list[Stored] = []
    models: dict[str, nn.Module] = {}
    for keys, value, is_in_optimizer in _walk(_load(path, trust), (), (), False):
        if isinstance(value, nn.Module):
            models[".".join(keys)] = value
            state = value.state_dict(keep_vars=True).items()
            tensors += [
                _stored((*keys, name), tensor, isinstance(tensor, nn.Parameter), False)
                for name, tensor in state
                if isinstance(tensor, Tensor)
            ]
        else:
            is_parameter = isinstance(value, nn.Parameter) or None
            tensors.append(_stored(keys or ("tensor",), value, is_parameter, is_in_optimizer))
    return tensors, models


def _load(path: Path, trust: bool) -> Any:
    def require_trust(what: str) -> None:
        if not trust:
            raise ValueError(
                f"{path} is {what}, which can run any code as it loads; "
                "if you trust it, add --trust"
            )

    try:
        members = zipfile.ZipFile(path).namelist() if zipfile.is_zipfile(path) else []
        if path.suffix.lower() == ".pt2":
            require_trust("an exported program")
            return torch.export.load(path).module()
        if any(name.endswith("/constants.pkl") for name in members):
            if not hasattr(torch.jit, "load"):
                raise ValueError(
                    f"{path} is TorchScript, which torch {torch.__version__} no longer opens"
                )
            require_trust("a TorchScript program")
            return torch.jit.load(path, map_location="cpu")
        classes = serialization.get_unsafe_globals_in_checkpoint(path) if members else []
        unread = [name for name in classes if name.partition(".")[0] in _OF_SETTINGS]
        try:
            with serialization.safe_globals([(_Unread, name) for name in unread]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=bool(members))
        except pickle.UnpicklingError as error:
            if not symptoms.needs_pickled_classes(error) and not trust:
                raise
        examples = listing(sorted(set(classes) - set(unread)), 2) or "a whole model"
        require_trust(f"a pickle of Python objects, such as {examples}")
        sys.path.insert(0, str(Path.cwd()))  # where its classes are likely to be
        return torch.load(path, map_location="cpu", weights_only=False)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{path} needs code that is not here: {error}") from error
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged, or not a file that torch.save wrote") from error


def _walk(
    value: Any, keys: Keys, above: tuple[int, ...], is_in_optimizer: bool
) -> Iterator[tuple[Keys, Tensor | nn.Module, bool]]:
    if isinstance(value, (Tensor, nn.Module)):
        yield keys, value, is_in_optimizer
    elif isinstance(value, (Mapping, list, tuple)) and id(value) not in above:
        is_in_optimizer |= isinstance(value, Mapping) and "param_groups" in value
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _walk(item, (*keys, str(key)), (*above, id(value)), is_in_optimizer)


def _stored(keys: Keys, tensor: Tensor, is_parameter: bool | None, is_in_optimizer: bool) -> Stored:
    shape = tuple(tensor.shape)
    if packed := wrapper_of_tensors(tensor):
        return Stored(keys, shape, packed.stored_as, packed.nbytes, is_parameter=True)
    address = tensor.data_ptr() if tensor.layout is torch.strided else 0
    return Stored(
        keys,
        shape,
        dtype_name(tensor.dtype),
        tensor.numel() * tensor.element_size(),
        lambda: bytes(tensor.flatten().view(torch.uint8).tolist()),
        (address, tensor.numel()) if address else object(),
        True if tensor.is_quantized else is_parameter,
        is_in_optimizer,
    )
