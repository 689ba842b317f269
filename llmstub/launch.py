"""Starting a server here or in the background, or else swapping the script where it already runs.

Whoever gets the lock serves; everyone else waits until that server answers, and swaps. So any
number of ``serve --detach`` at once make one server. Run as a module, this is the detached child.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from llmstub.core import clock, errors
from llmstub.core.collector import collect_less_often, importing
from llmstub.core.errors import LlmstubError, Unavailable, UsageError
from llmstub.log.files import Files
from llmstub.script import library, loader
from llmstub.script.model import Script
from llmstub.server.settings import Settings

if TYPE_CHECKING:
    from llmstub.server.process import Server

Answer = dict[str, Any]
Announce = Callable[[Answer], None]

_PATIENCE = 20


def serve_attached(
    settings: Settings, script: Script | None, is_temporary: bool, announce: Announce
) -> None:
    """Serve until stdin closes, as it does when the parent dies in any way.

    With ``is_temporary`` the logs go to a folder that lasts as long as the server.
    """
    import tempfile
    import threading

    with importing():
        from llmstub.server.process import Server

    with ExitStack() as undo:
        if is_temporary:
            folder = tempfile.TemporaryDirectory(prefix="llmstub-", ignore_cleanup_errors=True)
            settings = settings._replace(dir=undo.enter_context(folder))
        server = Server(settings, script)
        threading.Thread(target=_stop_when_stdin_closes, args=[server], daemon=True).start()
        until_stopped(server, announce)


def _stop_when_stdin_closes(server: "Server") -> None:
    # A thread that waits in sys.stdin holds its lock, and that would abort the interpreter's exit.
    with suppress(OSError):
        while os.read(0, 4096):
            pass
    server.stop()


def serve(settings: Settings, script: Script | None, announce: Announce) -> None:
    """Serve until stopped. A stub that runs already has its script swapped instead."""
    with importing():
        from llmstub.log.writer import Taken
        from llmstub.server.process import Server

    pauses = clock.backoff(_PATIENCE)
    while True:
        try:
            server = Server(settings, script)
            break
        except Taken:
            if answer := _swap(settings, script):
                return announce(answer)
            pause = next(pauses, None)
            if pause is None:
                raise
            clock.sleep(pause)
    return until_stopped(server, announce)


def until_stopped(server: "Server", announce: Announce) -> None:
    """Serve in this thread. It changes the whole process, which must have no other job."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    _raise_descriptor_limit()
    with suppress(BrokenPipeError):  # Whoever started it has gone, but agents may still come.
        announce(server.registry.describe(server.own, already_running=False))
    server.run()


def _raise_descriptor_limit() -> None:
    """Each hanging call holds a descriptor, and without one uvloop resets a client in silence."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65536, 10240):  # macOS refuses the first.
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                limit = wanted if hard < 0 else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                return


def _swap(settings: Settings, script: Script | None) -> Answer | None:
    """Swap the script where the stub runs. Returns None if no server has it yet, or any more."""
    from llmstub.client import running
    from llmstub.core.http import Gone
    from llmstub.log.journal import state_or_empty

    files = Files(settings.dir, settings.name)
    remote = running(files, settings.token)
    if remote is None:
        return None
    stop = f"End it first with `llmstub stop --name {settings.name}`."
    served = f"The stub {settings.name!r} is already served at {remote.server_url}"
    has = state_or_empty(files).server.flags
    unmet = [flag for flag, asked in settings.fixed().items() if asked and asked != has.get(flag)]
    if settings.host == "127.0.0.1" and has.get("host"):
        unmet.append("host")
    if settings.port not in (None, 0, urlsplit(remote.server_url).port):
        unmet.append("port")
    if unmet:
        raise UsageError(f"{served}, and not with that --{unmet[0]}.", stop)
    if script is None and not settings.detached:
        raise Unavailable(f"{served}.", f"Swap its script with --step or --script. Or: {stop}")
    resumes = script is None and settings.resume
    if resumes:
        script = loader.from_saved(files.script, settings.options)
    elif script is None:
        path = library.require(settings.name, settings.steps_dir)
        script = loader.from_file(path, settings.options)
    try:
        return remote.load(script, settings.fresh, resume=resumes)
    except Gone:
        return None


def detach(settings: Settings, script: Script | None, announce: Announce) -> None:
    answer = _swap(settings, script)
    announce(answer or start_child(__name__, settings, script and script.written))


def start_child(module: str, settings: Settings, more: Any) -> Answer:
    """Run a module that calls ``run_as_child`` in the background, until it says that it listens."""
    import subprocess

    # The settings go through a pipe, so that no list of processes shows the token.
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        env=_child_environment(),
    )
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError), child.stdin:
        child.stdin.write(json.dumps([settings, more]).encode())
    with child.stdout:
        line = child.stdout.readline()
    if not line:
        raise Unavailable("The server ended before it listened.", "Without --detach it says why.")
    answer: Answer = json.loads(line)
    if not answer["ok"]:
        child.wait()
        raise getattr(errors, answer["kind"], Unavailable)(answer["error"], answer["hint"])
    child.returncode = 0  # It lives on; this stops Popen from warning about that.
    return answer


def _child_environment() -> dict[str, str]:
    """``python -m llmstub`` in a checkout finds the package by a path that ``-P`` drops."""
    environment = dict(os.environ)
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if os.path.samefile(home, os.getcwd()):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, (home, os.getenv("PYTHONPATH"))))
    return environment


def run_as_child(serve_with: Callable[[Settings, Any, Announce], None]) -> None:
    """Serve with what ``start_child`` sent, and tell it how that began."""
    collect_less_often()
    fields, more = json.load(sys.stdin)
    settings = Settings(*fields)._replace(quiet=True)

    def announce(answer: Answer) -> None:
        print(json.dumps(answer), flush=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    try:
        serve_with(settings, more, announce)
    except LlmstubError as error:
        kind = type(error).__name__
        announce({"ok": False, "kind": kind, "error": error.message, "hint": error.hint})


def _serve_detached(settings: Settings, script: Any, announce: Announce) -> None:
    serve(settings, script and loader.from_data(script), announce)


if __name__ == "__main__":
    run_as_child(_serve_detached)
