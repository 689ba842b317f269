"""Running a command unharmed, and then once for each point."""

import os
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from llmstub.core.errors import UsageError
from llmstub.core.kinds import Finding
from llmstub.core.text import count, shorten
from llmstub.crashtest import checks
from llmstub.crashtest.killpoints import MOMENTS, KillSwitch, Point
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.sink.entry import LogEntry
from llmstub.sink.reader import Reader
from llmstub.sink.source import LocalSource
from llmstub.testing.processes import ProcessTree
from llmstub.testing.run import command_environment
from llmstub.testing.workdir import WORKDIR, Layout, WorkFolder

CODES = (
    "exit_failed",
    "timed_out",
    "messages_lost",
    "messages_duplicated",
    "script_unfinished",
    "point_not_reached",
    "never_called",
    "requests_missing",
)


class Trial(NamedTuple):
    settings: Settings
    script: Script
    command: Sequence[str]
    timeout: float
    delay: float
    allow: Collection[str]


def crashtest(
    trial: Trial, only: Sequence[Point], tell: Callable[[str, dict[str, Any]], None]
) -> dict[str, Any]:
    """``tell`` hears each run's label and result as it ends."""
    unharmed = _Attempt(trial, None)
    tell("unharmed", baseline := unharmed.result())
    if not baseline["ok"]:
        told = " ".join(finding["message"] for finding in baseline["findings"])
        return {
            "ok": False,
            "points": [],
            "unharmed": baseline,
            "error": f"The command fails without being killed. {told}",
            "hint": f"Its output is in {baseline['output']}.",
        }
    calls = unharmed.switch.calls
    if beyond := [point for point in only if point.call >= calls]:
        raise UsageError(
            f"There is no point {beyond[0]}: the command makes {count(calls, 'call')}."
        )
    points = []
    for point in only or [Point(call, moment) for call in range(calls) for moment in MOMENTS]:
        points.append({**point._asdict(), **_Attempt(trial, point).result()})
        tell(str(point), points[-1])
    if not (failed := [point for point in points if not point["ok"]]):
        return {"ok": True, "points": points}
    return {
        "ok": False,
        "points": points,
        "error": f"{len(failed)} of {count(len(points), 'crash point')} failed.",
        "hint": f"Rerun one with --at {failed[0]['call']}:{failed[0]['moment']}, and read it with "
        f"`llmstub sink show --name {failed[0]['name']}`.",
    }


class _Attempt:
    """One point on a stub of its own: a run that is killed, then one that is not."""

    def __init__(self, trial: Trial, point: Point | None) -> None:
        self._trial, self._point = trial, point
        self.switch = KillSwitch(point, trial.delay)

    def result(self) -> dict[str, Any]:
        trial, began = self._trial, time.monotonic()
        label = f"{self._point.call}-{self._point.moment}" if self._point else "unharmed"
        settings = trial.settings._replace(name=f"{trial.settings.name[:75]}.{label}")
        server = Server(settings, trial.script, self.switch).start_thread()
        files = server.own.writer.files
        try:
            findings = list(self._play(server, Reader(LocalSource(files))))
        finally:
            server.stop()
        unique = {finding["code"]: finding for finding in reversed(findings)}
        findings = [
            found for found in reversed(unique.values()) if found["code"] not in trial.allow
        ]
        return {
            "ok": not findings,
            "findings": findings,
            "requests_log": files.log,
            "name": files.name,
            "output": files.path("output.txt"),
            "seconds": round(time.monotonic() - began, 2),
        }

    def _play(self, server: Server, reader: Reader) -> Iterator[Finding]:
        files = server.own.writer.files
        env = command_environment(server, WorkFolder(files.path("work"), Layout(), files.dir))
        with open(path := files.path("output.txt"), "wb", buffering=0) as output:
            before: list[LogEntry] = []
            if self._point:
                self._run(
                    ProcessTree(
                        self._trial.command,
                        env,
                        start_new_session=True,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                    ),
                    until_caught=True,
                )
                # What the agent sent just before it died may still be on its way to the log.
                server.settle()
                server.call(self.switch.disarm)
                before = list(reader.read())
                if self.switch.calls <= self._point.call:
                    yield _found(
                        "point_not_reached",
                        f"The first run never made this call. Is its state in ${WORKDIR}?",
                    )
                output.write(b"\n--- killed by llmstub, and started again ---\n")
            code = self._run(
                ProcessTree(
                    self._trial.command,
                    env,
                    start_new_session=True,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                ),
                until_caught=False,
            )
        server.settle()
        after = list(reader.read())
        run = "The second run" if self._point else "It"
        if code is None:
            yield _found("timed_out", f"{run} did not end within {self._trial.timeout:g} s.")
        elif code:
            yield _found(
                "exit_failed", f"{run} exited with code {code}. {_last_line(path)}".strip()
            )
        yield from checks.judge(before, after)
        if not self._point and not after:
            yield _found(
                "never_called", "It never called the stub. Does it read its base URL variable?"
            )
        elif not self._point and not self.switch.calls:
            yield _found(
                "never_called", "No call played a step, so there is no point to kill it at."
            )
        elif (last := self._trial.script.length - 1) not in self.switch.finished and last >= 0:
            got = max(self.switch.finished, default=-1) + 1
            yield _found(
                "script_unfinished", f"Only {got} of {count(last + 1, 'step')} got through."
            )
        if server.own.writer.state.missing:
            yield _found("requests_missing", server.own.writer.failure or "The log is incomplete.")

    def _run(self, tree: ProcessTree, until_caught: bool) -> int | None:
        """The exit code, or None if it had to be killed."""
        deadline = time.monotonic() + self._trial.timeout
        try:
            while (code := tree.process.poll()) is None and time.monotonic() < deadline:
                if not until_caught:
                    time.sleep(0.005)
                elif self.switch.is_due.wait(0.005):
                    break
            return code
        finally:
            tree.kill()


def _found(code: str, message: str) -> Finding:
    return {"code": code, "message": message}


def _last_line(path: str) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 4096))
        output = file.read().decode(errors="replace").rpartition("started again ---\n")[2]
    return shorten(output.strip().rpartition("\n")[2], 300)
