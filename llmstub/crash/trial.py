"""What a crash test is asked to do."""

import os
import re
import shlex
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from signal import Signals

from llmstub.core import limits
from llmstub.core.errors import UsageError
from llmstub.crash.points import Coverage
from llmstub.script.model import Script
from llmstub.server.settings import Settings
from llmstub.testing.workdir import Layout

# Each point gets a free port under this name, so that several copies of a service can run at once.
SERVICE_PORT = "LLMSTUB_SERVICE_PORT"


@dataclass(frozen=True)
class Trial:
    settings: Settings
    script: Script
    command: list[str]
    layout: Layout
    coverage: Coverage
    timeout: float = 60
    max_calls: int = limits.CALLS
    delay: float = 0.2
    allow: Collection[str] = ()
    restart: list[str] | None = None
    service: list[str] | None = None
    ready: str = ""
    verify: list[str] | None = None
    signal: Signals | None = None
    """The signal that comes before the kill, if the agent is to have a chance to wind down."""
    jobs: int = 1
    repeat: int = 1
    cancelled: threading.Event = field(default_factory=threading.Event)


def command_line(text: str, flag: str) -> list[str]:
    """A command that was given as one argument. A shell runs it if it needs one."""
    if re.search(r"[$|&;<>*?`()!~\n]|^\s*(\w+=|(exit|exec|cd)\b)", text) and os.name == "posix":
        return ["/bin/sh", "-c", text]
    try:
        words = shlex.split(text, posix=os.name == "posix")
    except ValueError as error:
        raise UsageError(f"{flag} is not a command line: {error}.") from None
    if not words:
        raise UsageError(f"{flag} is empty.")
    return words
