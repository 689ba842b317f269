"""The calls of one stub that are hanging or held, and waiting for clients to fall quiet."""

import asyncio
from asyncio.tasks import sleep as sleep  # A test's patch("asyncio.sleep") misses this.
from collections import Counter
from typing import Literal, NamedTuple

from llmstub.core import clock
from llmstub.core.errors import Failed
from llmstub.core.text import quote
from llmstub.engine.plan import Pause

Ending = Literal["answered", "client_left", "dropped"]

# From accepting a connection to writing its line takes about five turns of the loop.
_TURNS_TO_LOG = 8
# A port that never falls quiet is given up on after this time and these turns. The time alone would
# not do, as one large call can use it all up.
_SECONDS_TO_SETTLE = 0.25
_TURNS_TO_SETTLE = 4 * _TURNS_TO_LOG


class Activity:
    """It counts the connections, reads and ended calls of one port."""

    def __init__(self) -> None:
        self.count = 0

    async def settled(self) -> None:
        """Return once the app has seen all that clients sent so far, or after a short while."""
        deadline = clock.monotonic() + _SECONDS_TO_SETTLE
        turns = quiet_turns = 0
        while quiet_turns < _TURNS_TO_LOG:
            if turns >= _TURNS_TO_SETTLE and clock.monotonic() > deadline:
                return
            before = self.count
            await sleep(0)
            turns += 1
            quiet_turns = quiet_turns + 1 if self.count == before else 0


class _Waiter(NamedTuple):
    pause: Pause
    departure: asyncio.Future[None]


class Waits:
    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], _Waiter] = {}
        self._is_dropped = False

    async def wait(self, pause: Pause, departure: asyncio.Future[None]) -> Ending:
        """Returns ``answered`` when the call may go on, or else why it may not."""
        if not self._is_dropped:
            wake = asyncio.get_running_loop().create_future()
            self._waiters[wake] = _Waiter(pause, departure)
            try:
                either = [wake, departure]
                await asyncio.wait(either, timeout=pause.seconds, return_when="FIRST_COMPLETED")
            finally:
                self._waiters.pop(wake, None)
        if self._is_dropped:
            return "dropped"
        return "client_left" if departure.done() else "answered"

    def _waiting(self) -> dict[asyncio.Future[None], Pause]:
        return {
            wake: pause
            for wake, (pause, departure) in list(self._waiters.items())
            if not (pause.is_pace or departure.done())
        }

    def count(self) -> int:
        return len(self._waiting())

    def gates(self) -> dict[str, int]:
        return dict(Counter(pause.gate for pause in self._waiting().values() if pause.gate))

    async def release(
        self, gate: str, timeout: float, departure: asyncio.Future[None] | None = None
    ) -> int:
        """Free the calls at a gate, waiting for one if need be. ``departure`` is the asker's."""
        for seconds in clock.backoff(timeout):
            if gate in self.gates() or self._is_dropped:
                break
            await sleep(seconds)
            if departure and departure.done():
                # It must not free a call that a later test means to hold.
                raise Failed("Whoever asked for the release has left.")
        held = [wake for wake, pause in self._waiting().items() if pause.gate == gate]
        if not held:
            others = ", ".join(map(repr, self.gates()))
            raise Failed(
                f"No call came to the gate {quote(gate)} within {timeout:g} s.",
                f"Calls wait at {others}." if others else "No call waits at any gate.",
            )
        self._wake(held)
        return len(held)

    def drop(self) -> None:
        self._is_dropped = True
        self._wake(list(self._waiters))

    def _wake(self, futures: list[asyncio.Future[None]]) -> None:
        # A test client may run each request of one app on a loop and thread of its own.
        for wake in futures:
            if self._waiters.pop(wake, None) and not wake.get_loop().is_closed():
                wake.get_loop().call_soon_threadsafe(wake.set_result, None)
