"""The name of a model or a file, as the user writes it."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

from summarize.loaders.models.repository import is_config_file


class Target(NamedTuple):
    """A parsed name, such as `timm:resnet50`, `hf:owner/model`, `net.py:Net` or `last.pt:ema`.

    `source` is a path, a Python module or a model's name on a hub. `name` is what follows the
    colon: an attribute of the module, or a part of the checkpoint.
    """

    kind: Literal["timm", "hub", "code", "file"]
    source: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> Target:
        if text.startswith("timm:"):
            return cls("timm", text.removeprefix("timm:"))
        path = Path(text)
        if text.startswith("hf:") or path.is_dir() or is_config_file(path):
            return cls("hub", text.removeprefix("hf:"))
        if path.suffix == ".py":
            raise ValueError(f"say which model in {text} to show, as in {text}:Net")
        source, colon, name = text.rpartition(":")
        if colon and not path.exists():
            if Path(source).is_file() and Path(source).suffix != ".py":
                return cls("file", source, name)
            if all(part.isidentifier() for part in name.split(".")):
                return cls("code", source, name)
        return cls("file", text)

    @property
    def path(self) -> Path | None:
        """The file or folder that the target names. None for a module, or a model on a hub."""
        is_path = (
            self.kind == "file"
            or (self.kind == "code" and self.source.endswith(".py"))
            or (self.kind == "hub" and Path(self.source).exists())
        )
        return Path(self.source).resolve() if is_path else None

    def __str__(self) -> str:
        return f"{self.source}:{self.name}" if self.name else self.source
