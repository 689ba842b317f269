"""What the processes of one run share: a server, a folder, variables and a file of output."""

import os
import re
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import BinaryIO

from llmstub.backends.backend import Backends
from llmstub.core import clock
from llmstub.core.credentials import redact_text
from llmstub.core.names import RUN_ID
from llmstub.core.text import shorten
from llmstub.crash.trial import Trial
from llmstub.server.process import Server
from llmstub.testing.processes import ProcessTree
from llmstub.testing.run import command_environment, note
from llmstub.testing.workdir import WorkFolder

_POLL = 0.02
_NODE_VERSION = re.compile(r"Node\.js v[0-9.]+")
_NODE_ERROR = re.compile(r"\w*(Error|Exception)\b")


class Stage:
    """Setting ``wake`` ends the pause between two looks of ``wait``."""

    def __init__(
        self, trial: Trial, server: Server, output: BinaryIO, wake: threading.Event
    ) -> None:
        files = server.own.writer.files
        self.trial = trial
        self.server = server
        self.output = output
        self.work = WorkFolder(files.path("work"), trial.layout, files.dir)
        self.env = command_environment(server, self.work)
        self.backends = Backends(trial.backend, server, self.env[RUN_ID])
        self._wake = wake
        self._output_start = 0

    def spawn(self, words: Sequence[str], env: dict[str, str], cwd: str | None) -> ProcessTree:
        streams = {"stdin": subprocess.DEVNULL, "stdout": self.output, "stderr": self.output}
        return ProcessTree(words, env, cwd=cwd, start_new_session=True, **streams)

    def wake_on_exit(self, tree: ProcessTree) -> ProcessTree:
        tree.on_exit(self._wake.set)
        return tree

    def wait(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Returns false if the time ran out."""
        deadline = clock.monotonic() + seconds
        while not is_over():
            if self.trial.interrupted.is_set():
                raise KeyboardInterrupt
            left = deadline - clock.monotonic()
            if left <= 0:
                return False
            self._wake.wait(min(left, _POLL))
            self._wake.clear()
        return True

    def pause(self, seconds: float) -> None:
        self.wait(lambda: False, seconds)

    def note(self, event: str, **facts: object) -> None:
        note(self.server, event, **facts)

    def note_end(self, who: str, code: int | None, is_late: bool, **facts: object) -> None:
        output = self.last_words() if code != 0 else ""
        timeout = self.trial.timeout if is_late else None
        self.note("exit", who=who, code=code, timeout=timeout, output=output, **facts)

    def begin_output(self, heading: str = "") -> None:
        """What was printed before is no longer anyone's last words."""
        if heading:
            self.output.write(f"\n--- {heading} ---\n".encode())
        self._output_start = self.output.tell()

    def latest_output(self) -> str:
        with open(self.output.name, "rb") as file:
            file.seek(max(self._output_start, os.path.getsize(self.output.name) - 4096))
            return redact_text(file.read().decode(errors="replace"))

    def last_words(self) -> str:
        return last_words(self.latest_output())


def last_words(output: str) -> str:
    """The words that say why a command failed, out of what it printed last."""
    lines = output.strip().split("\n")
    shown = lines[-1:]
    if _NODE_VERSION.fullmatch(lines[-1]):
        # Node prints an uncaught error first, then its stack, and last its own version.
        shown = list(filter(_NODE_ERROR.match, lines))[-1:] or lines[-8:]
    elif re.match(r"\s*(HINT|DETAIL|CONTEXT|LINE \d+):|\s*\^$|\s+Is the server", lines[-1]):
        shown = lines[-3:]  # PostgreSQL's programs print the error before these.
    elif not any(map(str.isalnum, lines[-1])):
        # An error that is printed as indented JSON ends in a line with only a bracket.
        shown = lines[-8:]
    return shorten(" ".join(map(str.strip, shown)), 300)
