"""One point or unharmed run, on a stub of its own: from ``--setup`` to reading its log back."""

import asyncio
import inspect
import os
import subprocess
import threading
import traceback
from collections.abc import Container
from contextlib import ExitStack, suppress
from pathlib import Path

from llmstub.core import clock, names
from llmstub.core.answer import short_id
from llmstub.core.errors import Unavailable
from llmstub.core.text import one_line
from llmstub.crash import judge
from llmstub.crash.habits import Habits
from llmstub.crash.harms import Harms
from llmstub.crash.lives import Lives, ServiceFailed
from llmstub.crash.placing import Oracle, Placer
from llmstub.crash.points import UNHARMED, Point, Saves
from llmstub.crash.responder import CrashResponder
from llmstub.crash.run import Run
from llmstub.crash.stage import Stage
from llmstub.crash.trial import Function, Hook, Trial
from llmstub.log.files import Files
from llmstub.log.reader import Log
from llmstub.log.source import LocalSource
from llmstub.server.process import Server

_LARGEST_SEARCHED = 64 << 20


def read_run(files: Files) -> Run:
    log = Log(LocalSource(files))
    entries, events = log.news()
    return Run(entries, events, log.counters.missing)


class Attempt:
    """With no habits it is an unharmed run, and with no oracle the first of those."""

    def __init__(
        self,
        trial: Trial,
        label: str,
        oracle: Oracle | None = None,
        habits: Habits | None = None,
        point: Point = UNHARMED,
    ) -> None:
        self._trial = trial
        self._habits = habits
        self._point = point
        self._wake = threading.Event()
        self._cleanup = ExitStack()
        self.teardown_failure = ""
        self.blind_spot = ""
        """Why some of the command's saves could not be seen, if that is so."""
        self.harms = Harms(point, habits.runs if habits else (), self._wake.set)
        # The second unharmed run gets new ids, so that whatever is made from one shows as noise.
        placer = Placer(trial.script, oracle, earlier_plays=int(bool(oracle) and not habits))
        self._responder = CrashResponder(placer, self.harms, trial.delay, trial.max_calls)
        name = trial.settings.name[: min(64, names.LONGEST - 1 - len(label))]
        self._settings = trial.settings._replace(name=f"{name}.{label}")
        self.files = Files(self._settings.dir, self._settings.name)
        self.output = self.files.path("output.txt")

    @property
    def is_reached(self) -> bool:
        return self.harms.reached == len(self._point)

    def make(self, watched: Container[int], start_up: float = 0) -> "Attempt":
        """The arguments are those of ``Lives``. Afterwards, ``run`` is what its log says."""
        began = clock.monotonic()
        with self._cleanup:
            server = Server(self._settings, self._trial.script, self._responder)
            self._cleanup.callback(server.start_thread().stop)
            self.writer = server.own.writer
            output = self._cleanup.enter_context(open(self.output, "wb", buffering=0))  # noqa: SIM115
            self._stage = Stage(self._trial, server, output, self._wake)
            self.backends = self._stage.backends
            lives = Lives(self._stage, self._responder, watched, start_up, self._is_unfinished)
            try:
                self._set_up()
                # Its cleanup comes before --teardown, which may need the agent's connections gone.
                with lives.cleanup:
                    lives.cleanup.callback(self.backends.close)
                    self._play(lives)
            finally:
                self._tear_down()
        self.backends.check_relayed()
        self.run = read_run(self.files)
        self.seconds = clock.monotonic() - began
        return self

    def _play(self, lives: Lives) -> None:
        stage = self._stage
        stage.env |= self.backends.start()
        own = [stage.work.path, stage.server.registry.url, stage.env[names.RUN_ID]]
        own += [f"127.0.0.1:{port}" for port in lives.ports] + self.backends.addresses
        stage.note("crashtest", point=str(self._point), own=own)
        stage.server.call(self.harms.begin)
        stage.begin_output()
        with suppress(ServiceFailed):
            lives.live(self._point)
            self._verify()
        self.blind_spot = lives.watcher.blind_spot if lives.watcher else ""
        optional = sorted(self._responder.placer.optional)
        stage.note("outcome", reached=self.is_reached, optional=optional)

    def _is_unfinished(self) -> bool:
        self._stage.server.settle()
        assert self._habits
        unplayed = judge.unplayed_steps(self._habits, read_run(self.files))
        return any(found["code"] == "script_unfinished" for found in unplayed)

    def saves(self) -> Saves:
        """Those that were watched, and the files that ended up holding an answer."""
        texts = [step.entry.stamp for step in self.run.steps]
        texts += [short_id(stamp) for stamp in texts if stamp]
        texts += [max((s.turn.answer.text or "").split("\n"), key=len) for s in self.run.steps]
        needles = [text.encode(errors="replace") for text in texts if len(text) > 3]
        saves, folder = Saves(self.harms.trails[0]), self._stage.work.path
        with_answers = []
        for path in saves.paths:
            if not os.path.isfile(os.path.join(folder, path)):
                continue  # Opening a named pipe would wait for ever.
            with suppress(OSError), Path(folder, path).open("rb") as file:
                content = file.read(_LARGEST_SEARCHED)
                if any(needle in content for needle in needles):
                    with_answers.append(path)
        return saves._replace(files_with_answers=with_answers)

    # The user's own commands and functions, which reach the backends directly

    def _set_up(self) -> None:
        hook = self._trial.setup
        if hook and (how := self._run_own(hook, self._stage.work.cwd)):
            message = f"--setup {how}. {self._stage.last_words()}".strip()
            raise Unavailable(message, f"There is no verdict. Its output is in {self.output}.")

    def _verify(self) -> None:
        hook = self._trial.verify
        if self._responder.placer.optional:
            self._stage.env["LLMSTUB_UNFINISHED"] = "1"
        if hook and (how := self._run_own(hook, self._stage.work.path)):
            self._stage.note("verify", how=how, output=self._stage.last_words())

    def _tear_down(self) -> None:
        hook = self._trial.teardown
        if hook and (how := self._run_own(hook, self._stage.work.cwd, can_be_interrupted=False)):
            self.teardown_failure = f"--teardown {how}. {self._stage.last_words()}".strip()

    def _run_own(self, hook: Hook, cwd: str | None, can_be_interrupted: bool = True) -> str:
        """Returns how it failed, if it did."""
        stage, timeout = self._stage, self._trial.timeout
        stage.begin_output()
        env = stage.env | self.backends.real_urls
        if callable(hook):
            return self._call(hook, env)
        tree = stage.spawn(stage.work.command(hook, cwd), env, cwd)
        self._cleanup.callback(tree.kill)  # What it leaves running lasts for the whole run.
        stage.wake_on_exit(tree)
        if can_be_interrupted:
            stage.wait(tree.has_ended, timeout)
        else:
            with suppress(subprocess.TimeoutExpired):
                tree.process.wait(timeout)
        if tree.code is None:
            return "outlasted --timeout"
        return f"exited with code {tree.code}" if tree.code else ""

    def _call(self, function: Function, env: dict[str, str]) -> str:
        try:
            returned = function(*([env] if _takes_an_argument(function) else []))
            if inspect.iscoroutine(returned):
                returned = asyncio.run(returned)
            return "returned False" if returned is False else ""
        except BaseException as error:  # What pytest.fail raises is no Exception.
            text = f"{traceback.format_exc()}\n{one_line(str(error)) or '.'}\n"
            self._stage.output.write(text.encode(errors="replace"))
            return f"raised {type(error).__name__}"


def _takes_an_argument(function: Function) -> bool:
    """Whether it needs one, or takes any number. An optional one is for something else."""
    return any(
        each.default is each.empty and each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
        for each in inspect.signature(function).parameters.values()
    )
