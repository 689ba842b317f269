"""``llmstub.crashtest``: the command's flags as keywords."""

import os
from collections.abc import Mapping, Sequence
from signal import Signals
from typing import Any, Literal, TypedDict, Unpack

from llmstub.core import limits, names, values
from llmstub.core.errors import UsageError
from llmstub.core.text import suggest
from llmstub.crash.results import CrashResult
from llmstub.crash.runner import run_trial
from llmstub.crash.trial import FLAGS, CommandLine, Function, script_codes, trial_of
from llmstub.log.files import DEFAULT_DIR
from llmstub.script import loader
from llmstub.script.loader import FilePath, GivenStep
from llmstub.script.model import Script
from llmstub.script.schema import keys_of
from llmstub.server.settings import Settings

_OF_THE_SERVER = ("name", "dir", "host", "port", "max_body", "quiet")


class Options(TypedDict, total=False):
    # The points
    at: str | Sequence[str]
    faults: bool
    twice: bool
    pairs: int | Literal["all"]
    overlap: bool
    cancel: bool
    saves: int | Literal["all"]
    saves_in: str | Sequence[str]
    signal: str | Signals
    # The agent
    restart: CommandLine
    service: CommandLine
    ready: str
    backend: str | Sequence[str] | Mapping[str, str | None]
    home: bool
    copy: FilePath
    setup: CommandLine | Function
    teardown: CommandLine | Function
    # The verdict
    verify: CommandLine | Function
    allow: str | Sequence[str]
    junit: FilePath
    report: FilePath
    # Time
    jobs: int
    repeat: int
    timeout: float
    max_calls: int
    delay: float
    # The server
    name: str
    dir: FilePath
    host: str
    port: int
    max_body: int
    quiet: bool
    # The script
    strict: bool
    side_calls: bool
    seed: int
    advance: str
    then: str
    context_window: int
    effects: Mapping[str, Any]
    rules: Sequence[GivenStep]
    agents: Mapping[str, Any]


def crashtest(
    command: CommandLine,
    *steps: GivenStep,
    script: FilePath | None = None,
    **options: Unpack[Options],
) -> CrashResult:
    """Harm an agent at every step, as ``llmstub crashtest`` does. ``check()`` the result.

    The keywords are that command's flags, and a script's options. ``setup``, ``teardown`` and
    ``verify`` may be functions, which can take the run's variables as a dict. One fails by raising
    or by returning False.
    """
    __tracebackhide__ = True
    known = [*FLAGS, *_OF_THE_SERVER, *keys_of(Script)]
    if unknown := next((key for key in options if key not in known), None):
        raise UsageError(f"crashtest() does not take {unknown}.", suggest(unknown, known))
    of_script = {key: value for key, value in options.items() if key in keys_of(Script)}
    of_script["allow"] = script_codes(options.get("allow")) or None
    loaded = loader.from_arguments(steps, script, options.get("name") or names.DEFAULT, of_script)
    trial = trial_of(command, _settings(options), loaded, options)
    return run_trial(trial, None if options.get("quiet") else print)


def _settings(options: Options) -> Settings:
    return Settings(
        name=names.checked(options.get("name") or names.fresh("crash")),
        dir=os.path.abspath(options.get("dir") or DEFAULT_DIR),
        host=options.get("host"),
        port=values.whole(options.get("port") or 0, "--port", most=65535),
        max_body_mb=values.whole(options.get("max_body") or limits.BODY_MB, "--max-body"),
        fresh=True,
    )
