"""Driving the processes of one point or unharmed run, on a stub of its own."""

import http.client
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from llmstub.core import clock
from llmstub.core.errors import Failed, UsageError
from llmstub.core.kinds import Finding
from llmstub.crash import checks
from llmstub.crash.findings import finding
from llmstub.crash.oracle import Oracle
from llmstub.crash.output import last_words
from llmstub.crash.points import FAULT_MOMENTS, Point
from llmstub.crash.responder import GATE, CrashResponder
from llmstub.crash.saves import SaveWatcher
from llmstub.crash.trial import SERVICE_PORT, Trial
from llmstub.server.process import Server
from llmstub.testing.processes import ProcessTree
from llmstub.testing.run import command_environment
from llmstub.testing.workdir import WorkFolder

_POLL = 0.02
_LONGEST_WINDING_DOWN = 10
_LARGEST_SEARCHED = 64 << 20
_THROUGH_A_SHELL = ("/bin/sh", "-c", 'exec "$@"', "sh")


class Attempt:
    """After ``run``, it holds the recording and what went wrong with the processes."""

    def __init__(
        self, trial: Trial, label: str, oracle: Oracle | None, point: Point | None, watches: bool
    ) -> None:
        self._trial = trial
        self._name = f"{trial.settings.name[:64]}.{label}"
        self._oracle = oracle
        self._point = point
        self._watches = watches
        self._wake = threading.Event()
        self._cleanup = ExitStack()
        self._watcher: SaveWatcher | None = None
        self._output_start = 0
        self.responder = CrashResponder(
            trial.script, oracle, point, trial.delay, trial.max_calls, self._wake.set
        )
        self.recording = self.responder.recording
        self.findings: list[Finding] = []
        self.seconds = 0.0

    def run(self) -> "Attempt":
        trial, began = self._trial, clock.monotonic()
        with self._cleanup:
            self._server = Server(
                trial.settings._replace(name=self._name), trial.script, self.responder
            )
            self._cleanup.callback(self._server.start_thread().stop)
            self.writer = self._server.own.writer
            self.output = self.writer.files.path("output.txt")
            self._output = self._cleanup.enter_context(open(self.output, "wb", buffering=0))  # noqa: SIM115
            self._work = WorkFolder(
                self.writer.files.path("work"), trial.layout, self.writer.files.dir
            )
            self._env = command_environment(self._server, self._work)
            self.responder.own_texts = [self._work.path, self._server.registry.url]
            if trial.service:
                self._run_with_service(trial.service)
            else:
                self._run_alone()
            self._server.settle()
        if self.writer.state.missing:
            self._report("requests_missing", self.writer.failure or "The log is incomplete.")
        if self._watches and not self._oracle:
            self._find_files_with_answers()
        self.seconds = clock.monotonic() - began
        return self

    # The two ways to run

    def _run_alone(self) -> None:
        trial, point = self._trial, self._point
        tree = self._start(trial.command, watched=self._watches)
        code = self._wait_for_exit(tree)
        if point and (point.moment not in FAULT_MOMENTS or self._has_given_up(code)):
            self._kill(tree)
            tree = self._start(trial.restart or trial.command)
            code = self._wait_for_exit(tree)
        tree.kill()
        self._judge_exit(code, "The second run" if "LLMSTUB_RESTARTED" in self._env else "It")

    def _run_with_service(self, command: Sequence[str]) -> None:
        trial, point = self._trial, self._point
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._env[SERVICE_PORT] = str(probe.getsockname()[1])
        self.responder.own_texts.append(f"127.0.0.1:{self._env[SERVICE_PORT]}")
        if self._is_ready():
            message = f"Something answers at {trial.ready} before the service is started."
            raise UsageError(message, f"Stop it, or have the service listen on ${SERVICE_PORT}.")
        service = self._start(command, watched=self._watches)
        if not self._wait_until_ready(service):
            return
        client = None if self.responder.is_holding else self._start(trial.command)
        code = self._wait_for_exit(client) if client else None
        if point and point.moment not in FAULT_MOMENTS:
            self._kill(service)
            service = self._start(trial.restart or command)
            if not self._wait_until_ready(service):
                return
            if code is not None:
                self._wait(lambda: False, trial.delay)  # It may take up a finished task again.
            code = self._wait_for_exit(client or self._start(trial.command))
        elif client and point and self._has_given_up(code):
            self._kill(client)
            code = self._wait_for_exit(self._start(trial.command))
        self._judge_exit(code, "The command")

    def _has_given_up(self, code: int | None) -> bool:
        """Whether a command that met a fault has ended with an error, or unfinished."""
        self._server.settle()
        assert self._oracle
        unplayed = checks.unplayed_steps(self._oracle, self.recording)
        is_unfinished = any(found["code"] == "script_unfinished" for found in unplayed)
        return code is not None and (code != 0 or is_unfinished)

    # Processes

    def _start(
        self, command: Sequence[str], watched: bool = False, cwd: str | None = None
    ) -> ProcessTree:
        cwd = cwd or self._work.cwd
        words = self._work.command(command, cwd)

        def start() -> ProcessTree:
            streams = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": self._output}
            return ProcessTree(words, self._env, cwd=cwd, start_new_session=True, **streams)

        if watched:
            # A failed exec would write, and so wait for the watcher, while it holds Python's lock.
            words = [*_THROUGH_A_SHELL, *ProcessTree.checked(words, self._env, cwd)]
            self._watcher = SaveWatcher(self._work.path, self.responder.on_save)
            self._cleanup.callback(self._watcher.close)
            tree = self._watcher.start(start)
        else:
            tree = start()
        self._cleanup.callback(tree.kill)
        tree.on_exit(self._wake.set)
        return tree

    def _wait(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Returns false if the time ran out."""
        deadline = clock.monotonic() + seconds
        while not is_over():
            if self._trial.cancelled.is_set():
                raise KeyboardInterrupt
            left = deadline - clock.monotonic()
            if left <= 0:
                return False
            self._wake.wait(min(left, _POLL))
            self._wake.clear()
        return True

    def _wait_for_exit(self, tree: ProcessTree) -> int | None:
        """The exit code. It is None if the kill is due, or the time or the calls have run out."""
        responder = self.responder

        def is_over() -> bool:
            has_exited = tree.process.returncode is not None
            return has_exited or responder.is_holding or responder.is_exceeded.is_set()

        self._wait(is_over, self._trial.timeout)
        return tree.process.returncode

    def _kill(self, tree: ProcessTree) -> None:
        """End a process tree, and make ready for the second run."""
        trial, responder = self._trial, self.responder
        is_running = tree.process.returncode is None
        self._note(
            "kill",
            point=str(self._point),
            signal=trial.signal.name if trial.signal else "SIGKILL",
            was_running=is_running,
        )
        if trial.signal and is_running:
            tree.signal_group(trial.signal)
            if not self._wait(lambda: tree.process.returncode is not None, trial.delay):
                self._server.call(responder.stop_holding)
                self._release()
                patience = min(trial.timeout, _LONGEST_WINDING_DOWN)
                self._wait(lambda: tree.process.returncode is not None, patience)
        tree.kill()
        # What the agent sent just before it died may still be on its way to the log.
        self._server.settle()
        self._server.call(responder.begin_second_run)
        self._release()
        self._note("restart")
        self._output.write(b"\n--- killed by llmstub, and started again ---\n")
        self._output_start = self._output.tell()
        self._env = {**self._env, "LLMSTUB_RESTARTED": "1"}

    def _release(self) -> None:
        if self._watcher:
            self._watcher.release()
        with suppress(Failed):  # Nothing is held if all that was has been killed.
            self._server.wait(lambda: self._server.own.waits.release(GATE, 0))

    def _is_ready(self) -> bool:
        url = urlsplit(Template(self._trial.ready).safe_substitute(self._env))
        target = f"{url.path or '/'}?{url.query}".rstrip("?")
        try:
            with closing(http.client.HTTPConnection(url.netloc, timeout=2)) as connection:
                connection.request("GET", target)
                return connection.getresponse().status < 400
        except (OSError, http.client.HTTPException):
            return False

    def _wait_until_ready(self, service: ProcessTree) -> bool:
        """It also returns true if the kill is due first."""

        def is_over() -> bool:
            return self.responder.is_holding or bool(service.process.returncode) or self._is_ready()

        which = "The restarted service" if self.responder.is_after_harm else "The service"
        if not self._wait(is_over, self._trial.timeout):
            message = f"did not answer at {self._trial.ready} within {self._trial.timeout:g} s."
            self._report("timed_out", f"{which} {message} {self._last_output()}")
        elif service.process.returncode:
            message = f"exited with code {service.process.returncode} before it was ready."
            self._report("exit_failed", f"{which} {message} {self._last_output()}")
        return not self.findings

    # What went wrong

    def _judge_exit(self, code: int | None, which: str) -> None:
        if code:
            self._report("exit_failed", f"{which} exited with code {code}. {self._last_output()}")
        elif code is None and not self.responder.is_exceeded.is_set():
            self._report("timed_out", f"{which} did not end within {self._trial.timeout:g} s.")
        if self._trial.verify:
            self._output_start = self._output.tell()
            verify = self._start(self._trial.verify, cwd=self._work.path).process
            self._wait(lambda: verify.returncode is not None, self._trial.timeout)
            code = verify.returncode
            if code != 0:
                how = "did not end in time" if code is None else f"exited with code {code}"
                self._report("verify_failed", f"--verify {how}. {self._last_output()}")

    def _report(self, code: str, message: str) -> None:
        self.findings.append(finding(code, message.strip()))

    def _note(self, event: str, **facts: object) -> None:
        self._server.call(lambda: self.writer.note(event, self.writer.log.calls, **facts))

    def _last_output(self) -> str:
        with open(self.output, "rb") as file:
            file.seek(max(self._output_start, os.path.getsize(self.output) - 4096))
            return last_words(file.read().decode(errors="replace"))

    def _find_files_with_answers(self) -> None:
        steps = self.recording.steps
        texts = [call.stamp for call in steps]
        texts += [max((call.answer.text or "").split("\n"), key=len) for call in steps]
        needles = [text.encode(errors="replace") for text in texts if len(text) > 3]
        for path in {save.path for save in self.recording.saves}:
            with suppress(OSError), Path(self._work.path, path).open("rb") as file:
                content = file.read(_LARGEST_SEARCHED)
                if any(needle in content for needle in needles):
                    self.recording.files_with_answers.append(path)
