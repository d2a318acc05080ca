"""The configuration files of a model, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from summarize.process.libraries import library
from summarize.records.saved import FORMAT

Config = dict[str, Any]  # the content of a JSON file

MODEL_CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
PIPELINE_CONFIG = "model_index.json"
CONFIG_FILES = (MODEL_CONFIG, ADAPTER_CONFIG, PIPELINE_CONFIG)


def is_config_file(path: Path) -> bool:
    """Whether the file has a configuration's name, and is not a summary saved under that name."""
    return path.name in CONFIG_FILES and path.is_file() and _read(path).get("format") != FORMAT


class Repository:
    """A model's files, named by a folder, a file in it, `owner/model` or `owner/model/folder`."""

    def __init__(self, name: str) -> None:
        path = Path(name)
        self._named_file = path.name if path.is_file() else None
        self.name = str(path.parent) if self._named_file else name.rstrip("/")
        self.is_local = path.exists() or name.startswith((".", "/"))

    def read_first(self, files: Sequence[str]) -> tuple[str, Config]:
        """Return the name and content of the first of these files that exists.

        If the repository was named by one of its files, read that file instead.
        """
        reason = f"it has no {' or '.join(files)}"
        if self._named_file:
            files = [self._named_file]
        for file in files:
            try:
                path = Path(self.name, file) if self.is_local else self._download(file)
                if path and path.is_file():
                    return file, _read(path)
            except FileNotFoundError:  # which the hub's client raises when it is offline
                reason = "the hub lacks it or is out of reach, and no copy is in its cache"
        if index := min(Path(self.name).glob("*.index.json"), default=None):
            reason += f"; for its weights, open {index}"
        raise unreadable_config(self.name, reason)

    def _download(self, file: str) -> Path | None:
        """The file in the hub's cache, or None if the hub says that the model has no such file."""
        hub, errors = library("huggingface_hub"), library("huggingface_hub.errors")
        parts = self.name.split("/")
        try:
            return Path(hub.hf_hub_download("/".join(parts[:2]), "/".join([*parts[2:], file])))
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            reason = "it is gated: accept its terms on the hub, and run `hf auth login`"
            raise unreadable_config(self.name, reason) from error
        except (OSError, ValueError) as error:
            reason = "it is neither a folder nor a model that the hub lets you see"
            raise unreadable_config(self.name, reason) from error


def unreadable_config(name: str, reason: str) -> ValueError:
    return ValueError(f"cannot read the configuration of {name}: {reason}")


def _read(path: Path) -> Config:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} is not a configuration: it holds no JSON object")
    return content
