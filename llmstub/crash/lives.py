"""Driving the agent's processes through each harm of a point, and to their end.

It judges nothing. Each harm, and how each process ended, goes into the log.
"""

import re
import signal
import socket
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from string import Template

from llmstub.core import clock
from llmstub.core.errors import Failed, Unavailable, UsageError
from llmstub.core.http import Exchange
from llmstub.crash.points import UNHARMED, Boundary, Point
from llmstub.crash.responder import GATE, CrashResponder
from llmstub.crash.saves import SaveWatcher
from llmstub.crash.stage import Stage
from llmstub.crash.trial import ON_ITS_OWN_PORT, SERVICE_PORT
from llmstub.log.effects import FIRST_COPY, SECOND_COPY
from llmstub.testing.processes import ProcessTree

_LONGEST_WINDING_DOWN = 10
_SHORTEST_SILENCE = 1
_THROUGH_A_SHELL = ("/bin/sh", "-c", 'exec "$@"', "sh")
_PORT_TAKEN = re.compile("address already in use|EADDRINUSE", re.IGNORECASE)
_RESTARTED = {"LLMSTUB_RESTARTED": "1"}
_RUNS = ("It", "The second run", "The third run")


class ServiceFailed(Exception):
    """The service did not start, or has died, so the run cannot go on."""


class Lives:
    """``watched`` has the lives whose saves are watched. ``start_up`` is the time from a start
    to its first call, and ``is_unfinished`` says whether the run still lacks an answer."""

    _agent: ProcessTree
    """The command, or else the service."""

    def __init__(
        self,
        stage: Stage,
        responder: CrashResponder,
        watched: Container[int],
        start_up: float,
        is_unfinished: Callable[[], bool],
    ) -> None:
        self._stage = stage
        self._trial = stage.trial
        self._responder = responder
        self._harms = responder.harms
        self._watched = watched
        self._silence = max(_SHORTEST_SILENCE, 2 * start_up)
        self._is_unfinished = is_unfinished
        self.cleanup = ExitStack()
        self.watcher: SaveWatcher | None = None
        self._client: ProcessTree | None = None
        """A service's client is started once, and outlives the kills."""
        self._point = UNHARMED
        self._is_taken_over = False
        self.ports = self._choose_ports() if self._trial.service else []

    def live(self, point: Point) -> None:
        self._point = point
        self._agent = self._start(self._trial.service or self._trial.command, is_agent=True)
        self._until_harm_or_end()
        for boundary in point:
            if boundary.harm == "kill":
                self._kill(boundary)
            elif boundary.harm == "fault":
                self._after_fault(boundary)
            elif self._harms.is_holding:
                {"overlap": self._overlap, "cancel": self._cancel}[boundary.harm](boundary)
        code = self._driver.code
        if not self._trial.service:
            self._agent.kill()
        self._stage.backends.settle(self._trial.timeout)
        self._note_end(
            self._driver_name, code, may_fail=self._is_taken_over, may_give_up=self._may_give_up
        )

    @property
    def _driver(self) -> ProcessTree:
        """The process whose end is that of the run."""
        return self._client or self._agent

    @property
    def _done(self) -> Sequence[Boundary]:
        return self._point[: self._harms.life]

    @property
    def _may_give_up(self) -> bool:
        return any(each.kind.may_give_up for each in self._done)

    # The harms

    def _kill(self, boundary: Boundary) -> None:
        self._end(self._agent, boundary)
        self._stage.server.call(self._harms.begin_life)
        self._start_agent_again()
        self._until_harm_or_end()

    def _after_fault(self, boundary: Boundary) -> None:
        """The responder has broken a call, and begun a life. One that gave up is started again."""
        code = self._driver.code
        if code is None or (code == 0 and not self._is_unfinished()):
            return
        self._end(self._driver, boundary)
        if self._client:
            self._forget_client()
        else:
            self._start_agent_again()
        self._until_harm_or_end()

    def _cancel(self, boundary: Boundary) -> None:
        stage, agent, placer = self._stage, self._agent, self._responder.placer

        def press_stop() -> None:
            """On the server's loop, so that each request is wholly before it or after it."""
            writer = stage.server.own.writer
            writer.note("cancel", writer.log.calls, point=str(boundary), twins=placer.cancel())
            self._harms.begin_life()
            agent.signal_group(signal.SIGINT)

        stage.pause(self._trial.delay)  # Tools that run side by side have all begun by then.
        stage.server.call(press_stop)
        stage.wait(agent.has_group_ended, self._trial.delay)
        self._release()
        self._until_harm_or_end()
        if self._client and self._client.code:
            self._note_end("The command", self._client.code, may_fail=True)
            self._forget_client()
        elif self._client or agent.code is None:
            return
        elif agent.code == 0 and self._harms.heard_at and placer.has_ended:
            return  # It went on to its later turns.
        else:
            self._start_after_leaving()
        self._until_harm_or_end()

    def _start_after_leaving(self) -> None:
        # A wrapper may die of the signal at once, while the agent that it started winds down.
        self._stage.wait(self._agent.has_group_ended, self._patience)
        self._note_end("The service" if self._client else "It", self._agent.code, may_fail=True)
        self._agent.kill()
        self._stage.backends.settle(self._trial.timeout)
        self._start_agent_again()

    def _overlap(self, boundary: Boundary) -> None:
        stage, harms, first = self._stage, self._harms, self._agent
        stage.note("overlap", point=str(boundary))
        stage.begin_output("llmstub started a second copy")
        harms.copies[FIRST_COPY], harms.holds_first_copy = first, True
        stage.server.call(harms.begin_life)
        env = stage.env | _RESTARTED | ({SERVICE_PORT: str(self.ports[1])} if self.ports else {})
        second = harms.copies[SECOND_COPY] = self._start(self._command_again, env)
        second_driver = self._until_silent(second, env)
        harms.holds_first_copy = False
        stage.note("release")
        self._release()

        def has_either_ended() -> bool:
            has_handed_over = first.has_ended() and second_driver and second_driver.has_ended()
            return self._driver.has_ended() or bool(has_handed_over)

        self._wait(has_either_ended)
        if self._client and self._client.code == 0:
            self._until_silent(second)  # It may have waited for the first, and act only now.
        elif second_driver:
            self._wait(second_driver.has_ended)
        self._note_copies(second, second_driver)

    def _until_silent(
        self, second: ProcessTree, env: dict[str, str] | None = None
    ) -> ProcessTree | None:
        """Wait for the second copy. With ``env``, a service that listens gets the job again.

        Returns the command that runs with it. A worker's jobs come from its queue, so it has none.
        """
        began, driver = clock.monotonic(), None if self._trial.service else second
        needs_client = bool(env and self._client and self._agent.has_port(self.ports[0]))

        def is_over() -> bool:
            nonlocal driver
            if env and needs_client and not driver and self._can_serve(second, env):
                driver = self._start(self._trial.command, env)
            is_silent = clock.monotonic() > max(began, self._harms.heard_at) + self._silence
            return is_silent or second.has_ended()

        self._wait(is_over)
        return driver

    def _can_serve(self, service: ProcessTree, env: dict[str, str]) -> bool:
        return self._is_ready(env) if self._trial.ready else service.has_port(self.ports[1])

    def _note_copies(self, second: ProcessTree, second_driver: ProcessTree | None) -> None:
        """The second may leave as it likes. So may the first, if the second took over."""
        if self._client and second.code and _PORT_TAKEN.search(self._stage.latest_output()):
            message = "With --overlap, two copies of the service cannot share one port."
            raise UsageError(message, ON_ITS_OWN_PORT)
        if self._client and self._agent.code:
            self._note_end("The first copy", self._agent.code, may_fail=bool(self._harms.heard_at))
        if second_driver and self._harms.heard_at and second_driver.code == 0:
            self._is_taken_over = True
            if self._client and self._agent.has_ended():
                self._client = second_driver  # The first client has no service left to ask.
        if second_driver and (second_driver.has_ended() or not self._client):
            self._note_end("The second copy", second_driver.code, may_fail=True)
        second.kill()

    # Ending a life, and beginning the next

    @property
    def _patience(self) -> float:
        return min(self._trial.timeout, _LONGEST_WINDING_DOWN)

    @property
    def _command_again(self) -> list[str]:
        return self._trial.restart or self._trial.service or self._trial.command

    def _end(self, tree: ProcessTree, boundary: Boundary) -> None:
        stage, first_signal = self._stage, self._trial.signal
        is_running = not tree.has_ended()
        name = first_signal.name if first_signal else "SIGKILL"
        stage.note("kill", point=str(boundary), signal=name, was_running=is_running)
        if first_signal and is_running:
            tree.signal_group(first_signal)
            if not stage.wait(tree.has_ended, self._trial.delay):
                stage.server.call(self._harms.let_go)
                self._release()
                stage.wait(tree.has_ended, self._patience)
        tree.kill()
        # What the agent sent just before it died may still be on its way to the log or a backend.
        stage.backends.settle(self._trial.timeout)

    def _start_agent_again(self) -> None:
        self._harms.starts += 1
        self._note_restart(life=self._harms.starts)
        self._agent = self._start(self._command_again, is_agent=True)

    def _forget_client(self) -> None:
        self._note_restart()
        self._client = None

    def _note_restart(self, **facts: int) -> None:
        self._release()
        self._stage.note("restart", **facts)
        self._stage.begin_output("started again by llmstub")
        self._stage.env = self._stage.env | _RESTARTED

    def _release(self) -> None:
        server = self._stage.server
        if self.watcher:
            self.watcher.release()
        with suppress(Failed):  # Nothing is held if all that was has been killed.
            server.wait(lambda: server.own.waits.release(GATE, 0))

    def _start(
        self, command: Sequence[str], env: dict[str, str] | None = None, is_agent: bool = False
    ) -> ProcessTree:
        stage = self._stage
        env, cwd = env or stage.env, stage.work.cwd
        words = stage.work.command(command, cwd)
        if is_agent and self._harms.life in self._watched:
            # A failed exec would write, and so wait for the watcher, while it holds Python's lock.
            words = [*_THROUGH_A_SHELL, *ProcessTree.checked(words, env, cwd)]
            self.watcher = SaveWatcher(stage.work.path, self._responder.on_save)
            self.cleanup.callback(self.watcher.close)
            tree = self.watcher.start(partial(stage.spawn, words, env, cwd))
        else:
            tree = stage.spawn(words, env, cwd)
        self.cleanup.callback(tree.kill)
        return stage.wake_on_exit(tree)

    # Waiting

    def _wait(self, is_over: Callable[[], bool]) -> bool:
        """It also returns if a harm is due or the calls ran out, and false if the time did."""
        harms, is_exceeded = self._harms, self._responder.is_exceeded.is_set
        return self._stage.wait(
            lambda: harms.is_holding or is_exceeded() or is_over(), self._trial.timeout
        )

    def _until_harm_or_end(self) -> None:
        if not self._trial.service:
            self._wait(self._agent.has_ended)
            return
        self._until_client_ends()
        if self._may_service_leave and self._agent.has_ended():
            self._start_after_leaving()
            self._until_client_ends()

    @property
    def _may_service_leave(self) -> bool:
        """It may do so once, on a cancel or a 400."""
        is_cancelled = any(each.harm == "cancel" for each in self._done)
        return (is_cancelled or self._may_give_up) and self._harms.starts == 1

    def _until_client_ends(self) -> None:
        service, stage = self._agent, self._stage

        def is_gone() -> bool:
            return service.has_ended() if self._may_service_leave else bool(service.code)

        if self._trial.ready and not self._may_service_leave:
            is_late = not self._wait(lambda: is_gone() or self._is_ready(stage.env))
            if is_late or service.code:
                self._fail_service(is_late, ready=self._trial.ready)
        if self._harms.is_holding:
            return
        if self._client and self._client.has_ended():
            stage.pause(self._trial.delay)  # It may take up a finished task again.
        client = self._client = self._client or self._start(self._trial.command)
        self._wait(lambda: is_gone() or client.has_ended())
        is_in_vain = is_gone() and not (client.has_ended() or self._harms.is_holding)
        if is_in_vain and not self._may_service_leave:
            self._fail_service(is_late=False)

    def _fail_service(self, is_late: bool, **facts: str) -> None:
        who = "The restarted service" if self._harms.starts > 1 else "The service"
        self._stage.note_end(who, self._agent.code, is_late, may_give_up=self._may_give_up, **facts)
        raise ServiceFailed

    # A service

    def _choose_ports(self) -> list[int]:
        """One for the service, and one for a second copy."""
        with ExitStack() as probes:
            listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
            ports = [probes.enter_context(each).getsockname()[1] for each in listeners]
        self._stage.env[SERVICE_PORT] = str(ports[0])
        if self._trial.ready and self._is_ready(self._stage.env):
            message = f"Something answers at {self._trial.ready} before the service is started."
            raise UsageError(message, f"Stop it, or have the service listen on ${SERVICE_PORT}.")
        return ports

    def _is_ready(self, env: dict[str, str]) -> bool:
        url = Template(self._trial.ready).safe_substitute(env)
        with suppress(Unavailable), Exchange("GET", url, timeout=2) as answer:
            return answer.status < 400
        return False

    # How they ended

    @property
    def _driver_name(self) -> str:
        if not self._trial.service:
            return "The first copy" if self._harms.copies else _RUNS[self._harms.starts - 1]
        has_left = self._agent.code == 0 and not self._driver.has_ended()
        return "The service exited with code 0, and the command" if has_left else "The command"

    def _note_end(self, who: str, code: int | None, **excuses: bool) -> None:
        is_late = code is None and not self._responder.is_exceeded.is_set()
        self._stage.note_end(who, code, is_late, **excuses)
