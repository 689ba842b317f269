"""Where a stub's files are. docs/log.md says what each holds."""

import os

from llmstub.core import names

DEFAULT_DIR = ".llmstub"


class Files:
    def __init__(self, dir: str | os.PathLike[str], name: str) -> None:
        self.dir = os.path.abspath(dir)
        self.name = names.checked(name)
        self.log = os.path.join(self.dir, f"{name}.jsonl")
        self.folder = os.path.join(self.dir, "_state", name)
        self.script = self.path("script.json")
        self.events = self.path("events.jsonl")
        self.counters = self.path("counters")

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)


def logged_names(dir: str) -> list[str]:
    files = os.listdir(dir) if os.path.isdir(dir) else []
    stems = (file.removesuffix(".jsonl") for file in files if file.endswith(".jsonl"))
    return sorted(filter(names.is_name, stems))
