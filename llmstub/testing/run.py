"""``llmstub run``: a command against a fresh stub, then the check."""

import signal
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from llmstub.dialects import environment
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.sink.check import check_source
from llmstub.sink.files import Files
from llmstub.sink.source import LocalSource
from llmstub.testing import processes


def command_environment(server: Server) -> dict[str, str]:
    """It also lets the command call ``llmstub load`` or ``sink read`` with no options."""
    registry = server.registry
    own = {
        "LLMSTUB_URL": registry.url,
        "LLMSTUB_DIR": registry.dir,
        "LLMSTUB_TOKEN": registry.settings.token,
        "LLMSTUB_NAME": None,
    }
    return environment.with_changes(environment.variables(registry.url) | own)


def run(
    settings: Settings,
    script: Script | None,
    command: Sequence[str],
    all_played: bool,
    allow_empty: bool,
) -> tuple[int, dict[str, Any]]:
    """The command's exit code and the check's result."""
    server = Server(settings, script).start_thread()
    try:
        code = _wait(command, command_environment(server))
    finally:
        server.stop()
    files = server.own.writer.files
    more = {
        name: check_source(LocalSource(Files(files.dir, name)), allow_empty=True)
        for name in sorted(server.registry.started - {files.name})
    }
    elsewhere = sum(other["requests"] for other in more.values())
    result = check_source(LocalSource(files), None, all_played, allow_empty or elsewhere > 0)
    result |= {"requests": result["requests"] + elsewhere, "requests_log": files.log}
    if result["ok"] and server.own.writer.problems_set_aside:
        error = "There was a problem in a log that --fresh has since set aside."
        result |= {"ok": False, "error": error, "hint": f"See {files.path('archive')}."}
    for name, other in more.items():
        result |= {kind: result[kind] + other[kind] for kind in ("problems", "warnings")}
        if not other["ok"]:
            error = f"{result.get('error', '')}\nOn the stub {name}: {other['error']}".lstrip()
            result |= {"ok": False, "error": error, "hint": other["hint"]}
    return code, result


def _wait(command: Sequence[str], env: dict[str, str]) -> int:
    started: Future[subprocess.Popen[bytes]] = Future()

    def pass_on(number: int, _: object) -> None:
        # Ctrl-C in a terminal reaches the command by itself, which may then be tidying up.
        delay = 1 if number == signal.SIGINT else 0
        later = threading.Timer(delay, lambda: started.result().send_signal(number))
        later.daemon = True
        later.start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    started.set_result(processes.start(command, env))
    code = started.result().wait()
    return code if code >= 0 else 128 - code
