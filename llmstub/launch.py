"""Starting a server here or in the background, or else swapping the script where it already runs.

Whoever gets the lock serves; everyone else waits until that server answers, and swaps. So any
number of ``serve --detach`` at once make one server. Run as a module, this is the detached child.
"""

from __future__ import annotations

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from llmstub.core import errors
from llmstub.core.errors import LlmstubError, Unavailable, UsageError
from llmstub.script.model import Script
from llmstub.server.settings import Settings
from llmstub.sink.files import Files
from llmstub.sink.reader import pauses

if TYPE_CHECKING:
    from llmstub.server.process import Server

Answer = dict[str, Any]
Announce = Callable[[Answer], None]

_PATIENCE = 20


def serve(settings: Settings, script: Script | None, swaps: bool, announce: Announce) -> None:
    from llmstub.server.process import Server
    from llmstub.sink.lock import Taken

    waits = pauses(_PATIENCE)
    while True:
        try:
            server = Server(settings, script)
            break
        except Taken:
            if answer := _swap(settings, script, swaps):
                return announce(answer)
            if (pause := next(waits, None)) is None:
                raise
            time.sleep(pause)
    return until_stopped(server, lambda: announce(server.host.describe(server.own, False)))


def until_stopped(server: Server, announce: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    with suppress(BrokenPipeError):  # Whoever started it has gone; agents may still come.
        announce()
    # A request is thousands of short-lived objects and makes no cycle; collecting them is waste.
    gc.freeze()
    gc.set_threshold(20_000)
    # Once glibc has freed a large block it keeps that much, and stops faulting in pages per call.
    bytes(4 << 20)
    server.run()


def _swap(settings: Settings, script: Script | None, swaps: bool) -> Answer | None:
    """None if no server has the stub yet, or any more."""
    from llmstub.client import Gone, running

    files = Files(settings.dir, settings.name)
    if (remote := running(files, settings.token)) is None:
        return None
    stop = f"End it first with `llmstub stop --name {settings.name}`."
    served = f"The stub {settings.name!r} is already served at {remote.server_url}"
    has = files.state_or_empty().get("server", {})
    unmet = [flag for flag, asked in settings.fixed().items() if asked and asked != has.get(flag)]
    unmet += ["host"] * bool(settings.host == "127.0.0.1" and has.get("host"))
    unmet += ["port"] * (settings.port not in (None, 0, urlsplit(remote.server_url).port))
    if unmet:
        raise UsageError(f"{served}, and not with that --{unmet[0]}.", stop)
    if not swaps:
        raise Unavailable(f"{served}.", f"Swap its script with --step or --script. Or: {stop}")
    if script is None:
        with open(files.script, "rb") as file:
            data = json.load(file) | settings.options
    else:
        # The command says all there is to the script, whatever flags the server started with.
        data = {"strict": False, "seed": 0, **script.data}
    try:
        return remote.load(data, settings.fresh, keep_position=script is None)
    except Gone:
        return None


def detach(settings: Settings, script: Script | None, swaps: bool, announce: Announce) -> None:
    import subprocess

    if answer := _swap(settings, script, swaps):
        return announce(answer)
    # The settings go through a pipe, so that no list of processes shows the token.
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        env=_finding_this_package(),
    )
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError), child.stdin:
        child.stdin.write(json.dumps([settings, script and script.data]).encode())
    with child.stdout:
        told = child.stdout.readline()
    if not told:
        raise Unavailable("The server ended before it listened.", "Without --detach it says why.")
    if not (answer := json.loads(told))["ok"]:
        child.wait()
        raise getattr(errors, answer["kind"], Unavailable)(answer["error"], answer["hint"])
    child.returncode = 0  # It lives on; this stops Popen from warning about that.
    return announce(answer)


def _finding_this_package() -> dict[str, str]:
    """``python -m llmstub`` in a checkout finds the package by a path that ``-P`` drops."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if not os.path.samefile(home, os.getcwd()):
        return dict(os.environ)
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, (home, os.getenv("PYTHONPATH")))),
    }


def _child() -> None:
    fields, data = json.load(sys.stdin)
    settings = Settings(*fields)._replace(quiet=True)

    def announce(answer: Answer) -> None:
        print(json.dumps(answer), flush=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    try:
        serve(settings, data and Script(data), True, announce)
    except LlmstubError as error:
        kind = type(error).__name__
        announce({"ok": False, "kind": kind, "error": error.message, "hint": error.hint})


if __name__ == "__main__":
    _child()
