"""``llmstub run``: a command against a fresh stub, then the check."""

from __future__ import annotations

import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from llmstub.core.errors import Unavailable
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.sink.check import check_source
from llmstub.sink.source import LocalSource
from llmstub.testing import environment, processes


def command_environment(server: Server) -> dict[str, str]:
    """Also lets the command call ``llmstub load`` or ``sink read`` with no options."""
    host = server.host
    own = {"LLMSTUB_URL": host.url, "LLMSTUB_NAME": host.settings.name, "LLMSTUB_DIR": host.dir}
    token = {"LLMSTUB_TOKEN": host.settings.token}
    return environment.changed({**environment.variables(host.url), **own, **token})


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
        process = processes.start(command, command_environment(server))
        signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
        while process.returncode is None:
            try:
                process.wait()
            except KeyboardInterrupt:
                try:  # From a terminal the command got it too, and may be tidying up.
                    process.wait(1)
                except subprocess.TimeoutExpired:
                    process.send_signal(signal.SIGINT)
        with suppress(Unavailable):  # The command has stopped the stub itself.
            server.wait(server.drained)
    finally:
        server.stop()
    files = server.own.writer.files
    result = check_source(LocalSource(files), None, all_played, allow_empty)
    code = process.returncode
    return (code if code >= 0 else 128 - code), {**result, "requests_log": files.log}
