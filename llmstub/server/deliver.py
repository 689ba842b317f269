"""Playing a plan on a channel."""

import asyncio
from collections.abc import AsyncIterator
from itertools import chain

from llmstub.core import clock
from llmstub.engine.plan import Pause, Plan
from llmstub.server.channel import Channel, Scope
from llmstub.server.waits import Ending, Waits, sleep

# A large body lets other calls have a turn after this many writes.
_WRITES_A_TURN = 100


class Delivery:
    """``owns_process`` is true where no other server can run in this process."""

    def __init__(self, channel: Channel, waits: Waits, owns_process: bool = False) -> None:
        self.channel = channel
        self.took_time = False
        """Whether it played a plan that could not be sent at once."""
        self.has_started = False
        """Whether it has begun to send the answer of such a plan."""
        self._waits = waits
        self._owns_process = owns_process
        self._ending: Ending = "answered"

    async def play(self, plan: Plan) -> Ending:
        channel = self.channel
        chunks = plan.chunks_at_once()
        if plan.status and chunks is not None:
            await channel.send_whole(plan.status, plan.headers.items(), chunks)
            return "answered"
        self.took_time = True
        if plan.before:
            self._ending = await self.wait(plan.before)
        if plan.status and self._ending == "answered":
            self.has_started = True
            await channel.start(plan.status, plan.headers.items())
            await self._write_body(plan)
        if self._ending != "answered":
            await channel.abort()
        elif plan.ending == "clean":
            await channel.finish()
        else:
            await channel.cut(reset=plan.ending == "reset")
        return self._ending

    async def wait(self, pause: Pause) -> Ending:
        return await self._waits.wait(pause, self.channel.departure)

    async def _write_body(self, plan: Plan) -> None:
        flows = any(isinstance(part, Pause) and (part.is_pace or part.ping) for part in plan.parts)
        if flows and self._owns_process and "event-stream" in plan.headers["content-type"]:
            await self._write_events(self._chunks(plan))
        else:
            async for chunk in self._chunks(plan):
                await self.channel.write(chunk)

    async def _write_events(self, chunks: AsyncIterator[bytes]) -> None:
        """Have sse-starlette drive a stream of events, and stop it when the client leaves.

        Importing it patches uvicorn, and it ends every stream as if complete once any uvicorn in
        the process exits. That is why a stub inside someone else's process does without it.
        """
        from sse_starlette import EventSourceResponse

        async def receive() -> Scope:
            await asyncio.shield(self.channel.departure)
            self._ending = "client_left"
            return {"type": "http.disconnect"}

        async def send(message: Scope) -> None:
            if message.get("body"):  # The plan has its own headers and its own way to end.
                await self.channel.write(message["body"])

        never = 10**9  # Its pings hold the time of day, and older versions cannot turn them off.
        response = EventSourceResponse(chunks, ping=never)
        await response({"type": "http", "method": "POST"}, receive, send)

    async def _chunks(self, plan: Plan) -> AsyncIterator[bytes]:
        due = clock.monotonic()
        for index, part in enumerate(chain(plan.parts, plan.rest or ()), 1):
            if index % _WRITES_A_TURN == 0:
                await sleep(0)
            if isinstance(part, bytes):
                yield part
                continue
            if part.is_pace:
                # It follows a schedule, so that a high rate is not lost to timer slack.
                due += part.seconds or 0
                part = part._replace(seconds=max(0, due - clock.monotonic()))
            waiting = asyncio.create_task(self.wait(part))
            while part.ping and not (await asyncio.wait([waiting], timeout=1))[0]:
                yield part.ping
            self._ending = await waiting
            if self._ending != "answered":
                return
            if not part.is_pace:
                due = clock.monotonic()
