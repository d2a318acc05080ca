"""The configuration files of a model, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from summarize.process.libraries import library
from summarize.records.saved import FORMAT

MODEL, ADAPTER, PIPELINE = "config.json", "adapter_config.json", "model_index.json"
CONFIGURATIONS = (MODEL, ADAPTER, PIPELINE)


def is_configuration(path: Path) -> bool:
    """By its name, unless a summary was saved under that."""
    return path.name in CONFIGURATIONS and path.is_file() and _read(path).get("format") != FORMAT


class Repository:
    """Named by a folder, a file in one, `owner/model` or `owner/model/subfolder`."""

    def __init__(self, name: str) -> None:
        path = Path(name)
        self._only = path.name if path.is_file() else None
        self.name = str(path.parent) if self._only else name.rstrip("/")
        self.is_local = path.exists() or name.startswith((".", "/"))

    def first_of(self, files: Sequence[str]) -> tuple[str, dict[str, Any]]:
        """The name and the content of the first of these that is there."""
        reason = f"it has no {' or '.join(files)}"
        for file in [self._only] if self._only else files:
            try:
                path = Path(self.name, file) if self.is_local else self._download(file)
                if path and path.is_file():
                    return file, _read(path)
            except FileNotFoundError:  # as the hub's client says when it is offline
                reason = "the hub lacks it or is out of reach, and no copy is in its cache"
        for index in sorted(Path(self.name).glob("*.index.json"))[:1]:
            reason += f"; for its weights, open {index}"
        raise ValueError(f"cannot read the configuration of {self.name}: {reason}")

    def _download(self, file: str) -> Path | None:
        hub, errors = library("huggingface_hub"), library("huggingface_hub.errors")
        parts = self.name.split("/")
        try:
            return Path(hub.hf_hub_download("/".join(parts[:2]), "/".join([*parts[2:], file])))
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            reason = (
                "it is gated: accept its terms on the hub, and run `hf auth login`"
                if isinstance(error, errors.GatedRepoError)
                else "it is neither a folder nor a model that the hub lets you see"
            )
            raise ValueError(f"cannot read the configuration of {self.name}: {reason}") from error


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} is not a configuration: it holds no JSON object")
    return content
