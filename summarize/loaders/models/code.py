"""Models in the user's code: `package.module:name` and `path/file.py:name`."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import itertools
import operator
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any


def model_in(place: str, name: str, settings: dict[str, Any]) -> tuple[Any, bool]:
    """The model, and whether we made it."""
    from torch import nn

    module = _import(place)
    try:
        found = operator.attrgetter(name)(module)
    except AttributeError:
        models = [
            key
            for key, value in vars(module).items()
            if isinstance(value, nn.Module)
            or (isinstance(value, type) and issubclass(value, nn.Module))
        ]
        raise ValueError(
            f"{place} has no `{name}`" + f"; it has {', '.join(models[:8])}" * bool(models)
        ) from None
    if isinstance(found, nn.Module):
        if settings:
            raise ValueError(f"`{name}` is already a model, so it takes no --arg")
        return found, False
    if isinstance(getattr(found, "__self__", None), nn.Module) and _needs_arguments(
        found, settings
    ):
        from summarize.capture.callables import as_module

        return as_module(found, {}), False
    if not callable(found):
        raise TypeError(
            f"`{name}` is a {type(found).__name__}, not a module, a class or a function"
        )
    try:
        model = found(**settings)
    except Exception as error:
        hint = "; pass arguments with --arg KEY=VALUE" * isinstance(error, TypeError)
        raise ValueError(f"{name}() failed: {_described(error)}{hint}") from error
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name}() returned a {type(model).__name__}, not a torch.nn.Module")
    return model, True


def _needs_arguments(method: Any, settings: dict[str, Any]) -> bool:
    """Then it takes inputs, as `vae.encode` does, and does not make a model."""
    try:
        inspect.signature(method).bind(**settings)
    except TypeError:
        return True
    return False


def _import(place: str) -> ModuleType:
    file = Path(place).resolve() if place.endswith(".py") else None
    if file and not file.is_file():
        raise ValueError(f"there is no file {place}")
    sys.path[:0] = map(str, [*(_roots_of(file) if file else ()), Path.cwd()])
    argv, sys.argv = sys.argv, [place]  # a script may parse them as it loads
    try:
        if not file:
            return importlib.import_module(place)
        packages = [folder.name for folder in itertools.takewhile(_is_package, file.parents)]
        is_taken = packages or file.stem in sys.modules
        stem = f"{file.stem}_{len(sys.modules)}" if is_taken else file.stem
        spec = importlib.util.spec_from_file_location(".".join([*packages[::-1], stem]), file)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot import {place}: {_described(error)}") from error
    finally:
        sys.argv = argv


def _roots_of(file: Path) -> list[Path]:
    """Where the file's own imports may start: in its checkout, before they are tried in ours."""
    apart = [f for f in file.parents if _is_package(f) or not Path.cwd().is_relative_to(f)]
    roots = [f for f in (*apart, *(f.parent for f in filter(_is_package, apart))) if f.name]
    roots = [folder for root in roots if not _is_package(root) for folder in (root, root / "src")]
    return [file.parent, *filter(Path.is_dir, roots)]


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _described(error: BaseException) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_informative = last.filename != __file__ and not last.filename.startswith("<")
    return (
        f"{type(error).__name__}: {error}"
        + f" ({Path(last.filename).name}:{last.lineno})" * is_informative
    )
