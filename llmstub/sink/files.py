"""Where a stub's files are. docs/log.md says what each holds."""

from __future__ import annotations

import json
import os
from typing import Any

from llmstub.core import names
from llmstub.core.errors import Unavailable, reason

DEFAULT_DIR = ".llmstub"
VERSION = 1


class Files:
    def __init__(self, dir: str | os.PathLike[str], name: str) -> None:
        self.dir = os.path.abspath(dir)
        self.name = names.checked(name)
        self.log = os.path.join(self.dir, f"{name}.jsonl")
        self.folder = os.path.join(self.dir, "_state", name)
        self.lock = self.path("lock")
        self.script = self.path("script.json")
        self.state = self.path("state.json")
        self.events = self.path("events.jsonl")
        self.missing = self.path("missing")

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)

    def read_state(self) -> dict[str, Any]:
        """Empty for a log that was copied without its state."""
        try:
            with open(self.state, "rb") as file:
                state = json.load(file)
            if type(state) is not dict:
                raise ValueError("it is not a JSON object")
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError) as error:
            hint = "Starting the stub again rewrites it."
            raise Unavailable(f"Cannot read {self.state}: {reason(error)}.", hint) from None
        return state

    def state_or_empty(self) -> dict[str, Any]:
        """For those that no damaged file may stop."""
        try:
            return self.read_state()
        except Unavailable:
            return {}

    def read_missing(self) -> int:
        try:
            with open(self.missing, "rb") as file:
                return int(file.read(32))
        except (OSError, ValueError):
            return 0


def logged_names(dir: str) -> list[str]:
    files = os.listdir(dir) if os.path.isdir(dir) else []
    stems = (file.removesuffix(".jsonl") for file in files if file.endswith(".jsonl"))
    return sorted(filter(names.is_name, stems))
