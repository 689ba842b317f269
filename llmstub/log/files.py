"""Where a stub's files are. docs/log.md says what each holds."""

import json
import os

from llmstub.core import names
from llmstub.core.errors import Unavailable, reason
from llmstub.log.state import LogState

DEFAULT_DIR = ".llmstub"


class Files:
    def __init__(self, dir: str | os.PathLike[str], name: str) -> None:
        self.dir = os.path.abspath(dir)
        self.name = names.checked(name)
        self.log = os.path.join(self.dir, f"{name}.jsonl")
        self.folder = os.path.join(self.dir, "_state", name)
        self.script = self.path("script.json")
        self.state = self.path("state.json")
        self.events = self.path("events.jsonl")
        self.missing = self.path("missing")
        self.written = self.path("written")

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)

    def read_state(self) -> LogState:
        """The state is empty for a log that was copied without it."""
        try:
            with open(self.state, "rb") as file:
                state = json.load(file)
            if type(state) is not dict:
                raise ValueError("it is not a JSON object")
        except (FileNotFoundError, NotADirectoryError):
            state = {}
        except (OSError, ValueError) as error:
            hint = "Starting the stub again rewrites it."
            raise Unavailable(f"Cannot read {self.state}: {reason(error)}.", hint) from None
        return LogState.from_json(state)._replace(missing=self._read_missing())

    def state_or_empty(self) -> LogState:
        """The same, for callers that a damaged file must not stop."""
        try:
            return self.read_state()
        except Unavailable:
            return LogState(missing=self._read_missing())

    def _read_missing(self) -> int:
        try:
            with open(self.missing, "rb") as file:
                return int(file.read(32))
        except (OSError, ValueError):
            return 0


def logged_names(dir: str) -> list[str]:
    files = os.listdir(dir) if os.path.isdir(dir) else []
    stems = (file.removesuffix(".jsonl") for file in files if file.endswith(".jsonl"))
    return sorted(filter(names.is_name, stems))
