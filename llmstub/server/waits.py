"""The calls of one stub that are hanging or held. Each costs a future, not a task."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from llmstub.core.errors import Failed
from llmstub.core.text import quote
from llmstub.server.connection import Connection
from llmstub.server.plan import Pause

ANSWERED, CLIENT_LEFT, DROPPED = "answered", "client_left", "dropped"


class Waits:
    def __init__(self) -> None:
        self._pauses: dict[asyncio.Future[str], Pause] = {}
        self._arrived = asyncio.Event()
        self._dropped = False

    def begin(self, pause: Pause, connection: Connection) -> asyncio.Future[str]:
        """Resolves to ANSWERED when the call may go on, or else to why it may not."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[str] = loop.create_future()
        seconds = pause.seconds
        timer = None if seconds is None else loop.call_later(seconds, _end, future, ANSWERED)

        def forget(_: object) -> None:
            del self._pauses[future]
            if timer:
                timer.cancel()

        self._pauses[future] = pause
        future.add_done_callback(forget)
        if self._dropped:
            _end(future, DROPPED)
        connection.watch(lambda: _end(future, CLIENT_LEFT))
        if pause.gate:
            self._arrived.set()
        return future

    def _open(self) -> list[tuple[asyncio.Future[str], Pause]]:
        return [pair for pair in self._pauses.items() if not (pair[0].done() or pair[1].is_pace)]

    def count(self) -> int:
        return len(self._open())

    def gates(self) -> dict[str, int]:
        return dict(Counter(pause.gate for _, pause in self._open() if pause.gate))

    async def release(self, gate: str, timeout: float, gave_up: Callable[[], bool] = bool) -> int:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while gate not in self.gates() and not self._dropped:
                    self._arrived.clear()
                    await self._arrived.wait()
                    if gave_up():  # It must not free a call that a later test means to hold.
                        raise Failed("Whoever asked for the release has left.")
        if not (held := [future for future, pause in self._open() if pause.gate == gate]):
            others = ", ".join(map(repr, self.gates()))
            raise Failed(
                f"No call came to the gate {quote(gate)} within {timeout:g} s.",
                f"Calls wait at {others}." if others else "No call waits at any gate.",
            )
        for future in held:
            _end(future, ANSWERED)
        return len(held)

    def drop(self) -> None:
        self._dropped = True
        self._arrived.set()
        for future in list(self._pauses):
            _end(future, DROPPED)


def _end(future: asyncio.Future[str], how: str) -> None:
    if not future.done():
        future.set_result(how)
