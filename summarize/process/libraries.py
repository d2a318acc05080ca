"""Installed libraries: importing an optional one, and telling their files from the user's."""

import importlib
import site
import sysconfig
from typing import Any

_FOLDERS = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def library(name: str, package: str = "") -> Any:
    """Import a library, or say how to install it. `package` is its name for pip, if another."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in (name, name.partition(".")[0]):  # it is there, but broken
            raise
        raise ImportError(f"this needs {name}: run `pip install {package or name}`") from error


def is_library_file(path: str) -> bool:
    """Whether a source file belongs to Python itself or to an installed package."""
    return path.startswith((*_FOLDERS, "<frozen"))
