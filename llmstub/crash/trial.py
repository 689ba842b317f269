"""What a crash test is asked to do. Flags and Python's keywords are read and checked here alike."""

import inspect
import os
import re
import shlex
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from signal import Signals
from typing import Any

from llmstub.backends.backend import Backend, parse_backends
from llmstub.core import kinds, limits, values
from llmstub.core.errors import UsageError
from llmstub.core.text import quote, shorten
from llmstub.crash import findings
from llmstub.crash.points import ALL, Coverage, Point, parse_point
from llmstub.log.userfile import UserFile
from llmstub.script.loader import FilePath
from llmstub.script.model import Script
from llmstub.server.settings import Settings
from llmstub.testing.workdir import Layout

# Each copy of a service gets a free port under this name, so that several can run at once.
SERVICE_PORT = "LLMSTUB_SERVICE_PORT"
ON_ITS_OWN_PORT = (
    f"Have the service listen on ${SERVICE_PORT}, as in: "
    f"--ready 'http://127.0.0.1:${SERVICE_PORT}/health'"
)

CommandLine = str | Sequence[FilePath]
Function = Callable[[dict[str, str]], object] | Callable[[], object]
Hook = list[str] | Function

_READY_URL = r"http://[^/:@\s]+(:(\d{1,5}|\$\{?\w+\}?))?(/\S*)?"


@dataclass(frozen=True)
class Trial:
    settings: Settings
    script: Script
    command: list[str]
    layout: Layout
    coverage: Coverage
    backend: Sequence[Backend] = ()
    timeout: float = 60
    max_calls: int = limits.CALLS
    delay: float = 0.2
    allow: Collection[str] = ()
    restart: list[str] | None = None
    service: list[str] | None = None
    ready: str = ""
    verify: Hook | None = None
    setup: Hook | None = None
    teardown: Hook | None = None
    signal: Signals | None = None
    """The signal that comes before the kill, if the agent is to have a chance to wind down."""
    jobs: int = 1
    repeat: int = 1
    junit: UserFile | None = None
    report: UserFile | None = None
    interrupted: threading.Event = field(default_factory=threading.Event)


def trial_of(
    command: CommandLine, settings: Settings, script: Script, flags: Mapping[str, Any]
) -> Trial:
    """``flags`` has any of ``FLAGS``, each as text or as a value. None is the default."""
    given = {
        key: _read(read, flags[key], f"--{key.replace('_', '-')}")
        for key, read in FLAGS.items()
        if flags.get(key) is not None
    }
    layout = Layout(**{key: given.pop(key) for key in Layout._fields if key in given})
    coverage = Coverage(**{key: given.pop(key) for key in Coverage._fields if key in given})
    words = _read(_command_line, command, "The command")
    trial = Trial(settings._replace(quiet=True), script, words, layout, coverage, **given)
    _check(trial)
    return trial


def script_codes(allow: str | Sequence[str] | None) -> list[str]:
    """Those of ``--allow`` that a script knows."""
    return [code for code in _read(_listed, allow or (), "--allow") if code in kinds.CODES]


def _read(read: Callable[[Any, str], Any], value: object, flag: str) -> Any:
    try:
        return read(value, flag)
    except TypeError:
        raise UsageError(f"{flag} cannot be {shorten(repr(value), 60)}.") from None


def _check(trial: Trial) -> None:
    if trial.ready and not trial.service:
        raise UsageError("--ready needs --service.", ON_ITS_OWN_PORT)
    has_fixed_port = bool(trial.ready) and SERVICE_PORT not in trial.ready
    if trial.jobs > 1 and (trial.settings.port or has_fixed_port):
        message = "With --jobs, points that run at once cannot share one port."
        raise UsageError(message, f"Leave out --port. {ON_ITS_OWN_PORT}")
    coverage = trial.coverage
    if has_fixed_port and coverage.has("overlap"):
        message = "With --overlap, two copies of the service cannot share the port of --ready."
        raise UsageError(message, ON_ITS_OWN_PORT)
    if coverage.pairs is not None and not coverage.twice:
        raise UsageError("--pairs needs --twice.")
    if coverage.has("cancel") and os.name != "posix":
        raise UsageError("--cancel needs SIGINT, which Windows lacks.")


def _listed(value: Any, flag: str = "") -> list[str]:
    return [value] if isinstance(value, str) else list(map(str, value))


def _command_line(given: CommandLine, flag: str) -> list[str]:
    """One that was given as a single text is run by a shell, if it needs one."""
    if not isinstance(given, str):
        words = [os.fspath(given)] if isinstance(given, os.PathLike) else list(map(str, given))
    elif re.search(r"[$|&;<>*?`()!~\n]|^\s*(\w+=|(exit|exec|cd)\b)", given) and os.name == "posix":
        words = ["/bin/sh", "-c", given]
    else:
        try:
            words = shlex.split(given, posix=os.name == "posix")
        except ValueError as error:
            raise UsageError(f"{flag} is not a command line: {error}.") from None
    if not words:
        raise UsageError(f"{flag} is empty.")
    return words


def _hook(given: CommandLine | Function, flag: str) -> Hook:
    if inspect.isgeneratorfunction(given) or inspect.isasyncgenfunction(given):
        raise UsageError(f"{flag} is a generator, so calling it would run none of its code.")
    return given if callable(given) else _command_line(given, flag)


def _signal(given: str | Signals, flag: str) -> Signals | None:
    text = given.name if isinstance(given, Signals) else str(given)
    name = text.upper().removeprefix("SIG")
    if name not in ("KILL", "TERM", "INT"):
        raise UsageError(f"{flag} must be KILL, TERM or INT, not {quote(text, 60)}.")
    return None if name == "KILL" else Signals[f"SIG{name}"]


def _how_many(given: str | int, flag: str) -> int:
    return ALL if given == "all" else values.whole(given, f"{flag}, unless it is all,")


def _ready(url: str, flag: str) -> str:
    if not re.fullmatch(_READY_URL, url):
        raise UsageError(f"{flag} must be an http URL, not {quote(url, 100)}.", ON_ITS_OWN_PORT)
    return url


def _points(given: str | Sequence[str], flag: str) -> list[Point]:
    return list(dict.fromkeys(map(parse_point, _listed(given))))


def _backends(given: str | Sequence[str] | Mapping[str, str | None], flag: str) -> list[Backend]:
    if isinstance(given, Mapping):
        given = [name if url is None else f"{name}={url}" for name, url in given.items()]
    return parse_backends(_listed(given))


def _codes(given: str | Sequence[str], flag: str) -> list[str]:
    return kinds.checked_codes(_listed(given), flag, (*findings.CODES, *kinds.CODES))


# Each is a field of Trial, Coverage or Layout, and has the function that reads its value.
FLAGS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(("faults", "twice", "overlap", "cancel", "home"), values.flag),
    **dict.fromkeys(("jobs", "repeat", "max_calls"), partial(values.whole, least=1)),
    **dict.fromkeys(("timeout", "delay"), values.seconds),
    **dict.fromkeys(("saves", "pairs"), _how_many),
    **dict.fromkeys(("restart", "service"), _command_line),
    **dict.fromkeys(("setup", "teardown", "verify"), _hook),
    "at": _points,
    "saves_in": _listed,
    "allow": _codes,
    "backend": _backends,
    "ready": _ready,
    "signal": _signal,
    "copy": lambda path, flag: os.fspath(path),
    **dict.fromkeys(("junit", "report"), lambda path, flag: UserFile(os.fspath(path), flag)),
}
