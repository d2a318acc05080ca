"""What the command can open: code, a model on a hub, or a file."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

from summarize.loaders.models.repository import is_configuration


class Target(NamedTuple):
    """`place` is a path, a Python module or a name on a hub. `name` picks from code or a file."""

    kind: Literal["timm", "hub", "code", "file"]
    place: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> Target:
        place, colon, name = text.rpartition(":")
        if text.startswith("timm:"):
            return cls("timm", text.removeprefix("timm:"))
        if text.startswith("hf:") or Path(text).is_dir() or is_configuration(Path(text)):
            return cls("hub", text.removeprefix("hf:"))
        if Path(text).suffix == ".py":
            raise ValueError(f"say which model in {text} to show, as in {text}:Net")
        if Path(place).is_file() and Path(place).suffix != ".py" and not Path(text).exists():
            return cls("file", place, name)
        if colon and not Path(text).exists() and all(map(str.isidentifier, name.split("."))):
            return cls("code", place, name)
        return cls("file", text)

    @property
    def path(self) -> Path | None:
        """The file or folder, if it names one."""
        is_path = self.place.endswith(".py") if self.kind == "code" else self.kind != "timm"
        is_remote = self.kind == "hub" and not Path(self.place).exists()
        return Path(self.place).resolve() if is_path and not is_remote else None

    def __str__(self) -> str:
        return f"{self.place}:{self.name}" if self.name else self.place
