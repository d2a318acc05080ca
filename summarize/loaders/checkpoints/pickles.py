"""Read a file of torch.save, torch.jit.save or torch.export.save. Its code runs only if trusted."""

from __future__ import annotations

import pickle
import struct
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn, serialization

from summarize.engine.tensors.meta import dtype_name
from summarize.engine.tensors.weight_formats import wrapper_of_tensors
from summarize.loaders.checkpoints.stored import StoredTensor
from summarize.records import symptoms
from summarize.records.units import listing

Keys = tuple[str, ...]
# What torch.load raises for a file that is cut off, or of another kind.
_DAMAGE_ERRORS = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, struct.error, UnicodeError, EOFError),
    *(RuntimeError, LookupError, OSError, TypeError, AssertionError),
)
# The classes of these packages hold the settings, metrics and random states beside a network.
_SKIPPED_PACKAGES = ("argparse", "datetime", "numpy", "omegaconf", "pathlib", "types", "typing")


class _Skipped:
    """Is unpickled in place of an object that we do not need, so that none of its code runs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_pickle(path: Path, *, trust: bool) -> tuple[list[StoredTensor], dict[str, nn.Module]]:
    """Return all the file's tensors, and its whole models by name. Their tensors are included."""
    tensors: list[StoredTensor] = []
    models: dict[str, nn.Module] = {}
    for keys, value, is_in_optimizer in _walk(_load(path, trust)):
        if isinstance(value, nn.Module):
            models[".".join(keys)] = value
            for name, tensor in value.state_dict(keep_vars=True).items():
                if isinstance(tensor, Tensor):
                    tensors.append(_stored((*keys, name), tensor, isinstance(tensor, nn.Parameter)))
        else:
            # A state dict holds parameters as plain tensors, so a plain tensor may be either.
            is_parameter = True if isinstance(value, nn.Parameter) else None
            tensors.append(_stored(keys or ("tensor",), value, is_parameter, is_in_optimizer))
    return tensors, models


def _load(path: Path, trust: bool) -> object:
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
        skipped = [name for name in classes if name.partition(".")[0] in _SKIPPED_PACKAGES]
        try:
            with serialization.safe_globals([(_Skipped, name) for name in skipped]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=bool(members))
        except pickle.UnpicklingError as error:
            if not symptoms.needs_pickled_classes(error) and not trust:
                raise
        examples = listing(sorted(set(classes) - set(skipped)), 2) or "a whole model"
        require_trust(f"a pickle of Python objects, such as {examples}")
        sys.path.insert(0, str(Path.cwd()))  # where its classes are likely to be
        return torch.load(path, map_location="cpu", weights_only=False)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{path} needs code that is not here: {error}") from error
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"{path} is damaged, or not a file that torch.save wrote") from error


def _walk(
    value: object, keys: Keys = (), parent_ids: tuple[int, ...] = (), is_in_optimizer: bool = False
) -> Iterator[tuple[Keys, Tensor | nn.Module, bool]]:
    """Yield each tensor and module in nested dicts and lists.

    It comes with the keys that lead to it, and with whether it lies in an optimizer's state dict.
    """
    if isinstance(value, (Tensor, nn.Module)):
        yield keys, value, is_in_optimizer
    elif isinstance(value, (Mapping, list, tuple)) and id(value) not in parent_ids:
        is_in_optimizer |= isinstance(value, Mapping) and "param_groups" in value
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            yield from _walk(item, (*keys, str(key)), (*parent_ids, id(value)), is_in_optimizer)


def _stored(
    keys: Keys, tensor: Tensor, is_parameter: bool | None, is_in_optimizer: bool = False
) -> StoredTensor:
    shape = tuple(tensor.shape)
    if weight := wrapper_of_tensors(tensor):
        return StoredTensor(keys, shape, weight.stored_as, weight.nbytes, is_parameter=True)
    address = tensor.data_ptr() if tensor.layout is torch.strided else 0
    return StoredTensor(
        keys,
        shape,
        dtype_name(tensor.dtype),
        nbytes=tensor.numel() * tensor.element_size(),
        read=lambda: bytes(tensor.flatten().view(torch.uint8).tolist()),
        storage_id=(address, tensor.numel()) if address else object(),
        is_parameter=tensor.is_quantized or is_parameter,
        is_in_optimizer=is_in_optimizer,
    )
