"""Starting a command so that it, and all it starts, can be killed."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

import psutil

from llmstub.core.errors import UsageError, reason

WORKDIR = "LLMSTUB_WORKDIR"


def start(command: Sequence[str], env: dict[str, str], **how: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=env, **how)
    except OSError as error:
        hint = "Give the program and its arguments as separate words after --."
        raise UsageError(f"Cannot run {command[0]}: {reason(error)}.", hint) from None


class ProcessTree:
    """A process and its descendants, also those that left its group or outlived their parent.

    Those are known by the work folder in their environment, which no other process has.
    """

    def __init__(self, command: Sequence[str], env: dict[str, str], output: IO[bytes]) -> None:
        self._workdir = env[WORKDIR]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        self.process = start(command, env, start_new_session=True, **streams)
        self._born = psutil.Process(self.process.pid).create_time()

    def kill(self) -> None:
        # Stopped first, so that it cannot see a tool die and tidy up.
        self._signal_group("SIGSTOP")
        members = self._members()
        self._signal_group("SIGKILL")
        for _ in range(100):
            for member in members:
                with suppress(psutil.Error):
                    member.kill()
            self.process.kill()
            self.process.wait()
            if not (members := self._members()):
                return

    def _signal_group(self, name: str) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, getattr(signal, name))

    def _members(self) -> list[psutil.Process]:
        members = []
        if self.process.returncode is None:
            with suppress(psutil.Error):
                members = psutil.Process(self.process.pid).children(recursive=True)
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if (
                    process.create_time() >= self._born
                    and process.environ().get(WORKDIR) == self._workdir
                ):
                    members.append(process)
        return members
