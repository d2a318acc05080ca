"""Models in the user's code: `package.module:name` and `path/file.py:name`."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import itertools
import operator
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from torch import nn

from summarize.capture.callables import as_module
from summarize.loaders.models.loaded import LoadedModel


def from_code(source: str, name: str, settings: dict[str, object]) -> LoadedModel:
    """Import the module or file `source`, and get a model from its attribute `name`.

    The attribute is a model, a method of one, or a class or function to call with `settings`.
    """
    found = _attribute(source, name)
    if isinstance(found, nn.Module):
        if settings:
            raise ValueError(f"`{name}` is already a model, so it takes no --arg")
        return LoadedModel(found, is_new=False)
    if not callable(found):
        raise TypeError(
            f"`{name}` is a {type(found).__name__}, not a module, a class or a function"
        )
    if _is_forward_method(found, settings):
        return LoadedModel(as_module(found, {}), is_new=False)
    try:
        model = found(**settings)
    except Exception as error:
        hint = "; pass arguments with --arg KEY=VALUE" if isinstance(error, TypeError) else ""
        raise ValueError(f"{name}() failed: {_describe(error)}{hint}") from error
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name}() returned a {type(model).__name__}, not a torch.nn.Module")
    return LoadedModel(model, is_new=True)


def _attribute(source: str, name: str) -> object:
    module = _import(source)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        models = [
            key
            for key, value in vars(module).items()
            if isinstance(value, nn.Module)
            or (isinstance(value, type) and issubclass(value, nn.Module))
        ]
        hint = f"; it has {', '.join(models[:8])}" if models else ""
        raise ValueError(f"{source} has no `{name}`{hint}") from None


def _is_forward_method(function: Callable[..., object], settings: dict[str, object]) -> bool:
    """Whether this is a model's method that takes inputs, such as `vae.encode`.

    A method that `settings` are enough to call is taken to make a model instead.
    """
    if not isinstance(getattr(function, "__self__", None), nn.Module):
        return False
    try:
        inspect.signature(function).bind(**settings)
    except TypeError:
        return True
    return False


def _import(source: str) -> ModuleType:
    file = Path(source).resolve() if source.endswith(".py") else None
    if file and not file.is_file():
        raise ValueError(f"there is no file {source}")
    roots = _import_roots(file) if file else []
    sys.path[:0] = map(str, [*roots, Path.cwd()])
    argv, sys.argv = sys.argv, [source]  # a script may parse its arguments as it loads
    try:
        return _import_file(file) if file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot import {source}: {_describe(error)}") from error
    finally:
        sys.argv = argv


def _import_file(file: Path) -> ModuleType:
    """Run the file as a module of its package, under a name that hides no other module."""
    packages = [folder.name for folder in itertools.takewhile(_is_package, file.parents)]
    stem = file.stem
    if packages or stem in sys.modules:
        stem += f"_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(".".join([*reversed(packages), stem]), file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_roots(file: Path) -> list[Path]:
    """The folders to put on `sys.path`, so that the file imports from its own checkout first.

    They are its own folder, those above it that do not hold the working directory, the folder
    around its package, and any `src` in these.
    """
    folders = [folder for folder in file.parents if not Path.cwd().is_relative_to(folder)]
    folders += [folder.parent for folder in file.parents if _is_package(folder)]
    roots = [file.parent]
    for folder in folders:
        if folder.name and not _is_package(folder):
            roots += filter(Path.is_dir, [folder, folder / "src"])
    return roots


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _describe(error: BaseException) -> str:
    """The error's class and text, and the line that raised it unless that is ours or Python's."""
    text = f"{type(error).__name__}: {error}"
    last = traceback.extract_tb(error.__traceback__)[-1]
    if last.filename == __file__ or last.filename.startswith("<"):
        return text
    return f"{text} ({Path(last.filename).name}:{last.lineno})"
