"""Starting a command so that it, and all that it starts, can be killed."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psutil

from llmstub.core import clock
from llmstub.core.errors import UsageError, reason

# Every process of a tree inherits this variable, whose value no other tree has.
_TREE = "LLMSTUB_PROCESS_TREE"
_TO_DIE = 5


class ProcessTree:
    """A process and its descendants, also those that left its group or outlived their parent.

    Further keywords go to ``subprocess.Popen``.
    """

    def __init__(self, command: Sequence[str], env: dict[str, str], **how: Any) -> None:
        self._id = os.urandom(8).hex()
        self._has_own_group = bool(how.get("start_new_session")) and sys.platform != "win32"
        self._older = set(psutil.pids())
        try:
            self.process = subprocess.Popen(command, env={**env, _TREE: self._id}, **how)
        except OSError as error:
            raise _cannot_run(command, reason(error)) from None
        self._is_killed = False

    @staticmethod
    def checked(command: Sequence[str], env: dict[str, str], cwd: str | None) -> Sequence[str]:
        """The command, if its program is there to be run."""
        program = os.path.join(cwd or "", command[0]) if os.sep in command[0] else command[0]
        if shutil.which(program, path=env.get("PATH")) is None:
            raise _cannot_run(command, "there is no such program")
        return command

    @property
    def code(self) -> int | None:
        """The command's exit code, once ``on_exit`` or ``kill`` has seen it end."""
        return self.process.returncode

    def has_ended(self) -> bool:
        return self.code is not None

    def has_group_ended(self) -> bool:
        """Whether the command has ended, and all that ``signal_group`` reaches."""
        for member in self._members() if self.has_ended() else ():
            with suppress(ProcessLookupError):
                if os.getpgid(member.pid) == self.process.pid:
                    return False
        return self.has_ended()

    def has_port(self, port: int) -> bool:
        """Whether one of its processes has a TCP socket with that port at its own end."""
        for member in self._members():
            with suppress(psutil.Error):
                if any(
                    each.laddr and each.laddr.port == port for each in member.net_connections("tcp")
                ):
                    return True
        return False

    def on_exit(self, notify: Callable[[], None]) -> None:
        def wait() -> None:
            self.process.wait()
            notify()

        threading.Thread(target=wait, name="llmstub-wait", daemon=True).start()

    def signal_group(self, number: int) -> None:
        """Signal the command as a terminal would, with those children that stayed in its group."""
        with suppress(ProcessLookupError, PermissionError):
            if self._has_own_group:
                os.killpg(self.process.pid, number)
            else:
                self.process.send_signal(number)

    def kill(self) -> None:
        if self._is_killed:
            return
        self._is_killed = True
        if self._has_own_group:
            self.signal_group(signal.SIGSTOP)  # It must not see a tool die, and tidy up.
        members = self._members()
        if self._has_own_group:
            self.signal_group(signal.SIGKILL)
        for _ in range(20):
            self.process.kill()
            for member in members:
                with suppress(psutil.Error):
                    member.kill()
            self.process.wait()
            for pause in clock.backoff(_TO_DIE):
                if not any(map(_holds_files, members)):
                    break
                clock.sleep(pause)
            members = self._members()
            if not members:
                return

    def _members(self) -> list[psutil.Process]:
        children: dict[int, list[psutil.Process]] = {}
        members = []
        for pid in set(psutil.pids()) - self._older:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.status() == psutil.STATUS_ZOMBIE:
                    continue
                is_root = pid == self.process.pid and self.process.returncode is None
                children.setdefault(process.ppid(), []).append(process)
                if is_root or process.environ().get(_TREE) == self._id:
                    members.append(process)
        for member in members:  # The list grows by the children that cleared their environment.
            members += [child for child in children.pop(member.pid, ()) if child not in members]
        return members


def _holds_files(process: psutil.Process) -> bool:
    """A killed process has its locks and sockets until the last of its threads is gone."""
    try:
        is_over = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return not is_over and process.is_running()
    except psutil.Error:
        return False


def _cannot_run(command: Sequence[str], why: str) -> UsageError:
    hint = "Give the program and its arguments as separate words after --."
    return UsageError(f"Cannot run {command[0]}: {why}.", hint)
