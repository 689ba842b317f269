"""Playing a plan on a channel."""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import Any

from llmstub.core import clock, limits
from llmstub.engine.plan import Pause, Plan
from llmstub.server.channel import Channel
from llmstub.server.waits import Ending, Waits, sleep

# A large body lets other calls have a turn after this many writes.
_WRITES_A_TURN = 100
# Of a stream that broke off, the log has what this many of its first bytes say.
_READ_BACK = limits.MB


class Delivery:
    """``on_stall`` hears when an answer that has begun comes to a wait."""

    def __init__(
        self, channel: Channel, waits: Waits, on_stall: Callable[["Delivery"], None] | None = None
    ) -> None:
        self.channel = channel
        self.plan: Plan | None = None
        """The plan that it plays, unless that is whole and is sent at once."""
        self._waits = waits
        self._on_stall = on_stall
        self._has_started = False
        self._chunks: list[bytes] = []
        self._size = 0

    def sent(self, ending: Ending | None) -> dict[str, Any]:
        """What has left so far, as the log's events have it."""
        facts: dict[str, Any] = {"started": self._has_started, "bytes": self._size}
        plan = self.plan
        if plan and plan.read_back and (plan.is_broken or ending != "answered"):
            got = plan.read_back(self._chunks)
            calls = [{"tool": call.name, "args": call.arguments} for call in got.calls]
            keys = {"reasoning": got.reasoning, "reply": got.text, "tools": calls}
            facts["got"] = {key: value for key, value in keys.items() if value}
        return facts

    async def play(self, plan: Plan) -> Ending:
        channel = self.channel
        chunks = plan.chunks_at_once()
        if plan.is_broken or chunks is None:
            self.plan = plan
        if plan.status and chunks is not None:
            self._has_started, self._chunks, self._size = True, chunks, sum(map(len, chunks))
            await channel.send_whole(plan.status, plan.headers.items(), chunks)
            return "answered"
        ending = await self.wait(plan.before) if plan.before else "answered"
        if plan.status and ending == "answered":
            self._has_started = True
            await channel.start(plan.status, plan.headers.items())
            ending = await self._write_body(plan)
        if ending != "answered":
            await channel.abort()
        elif plan.ending == "clean":
            await channel.finish()
        else:
            await channel.cut(reset=plan.ending == "reset")
        return ending

    async def wait(self, pause: Pause) -> Ending:
        return await self._waits.wait(pause, self.channel.departure)

    async def _write_body(self, plan: Plan) -> Ending:
        due = clock.monotonic()
        for index, part in enumerate(chain(plan.parts, plan.rest or ()), 1):
            if index % _WRITES_A_TURN == 0:
                await sleep(0)
            if isinstance(part, bytes):
                await self._write(part)
                continue
            if part.is_pace:
                # It follows a schedule, so that a high rate is not lost to timer slack.
                due += part.seconds or 0
                part = part._replace(seconds=max(0, due - clock.monotonic()))
            elif self._on_stall:
                self._on_stall(self)
            waiting = asyncio.create_task(self.wait(part))
            while part.ping and not (await asyncio.wait([waiting], timeout=1))[0]:
                await self.channel.write(part.ping)
            ending = await waiting
            if ending != "answered":
                return ending
            if not part.is_pace:
                due = clock.monotonic()
        return "answered"

    async def _write(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size <= _READ_BACK:
            self._chunks.append(chunk)
        await self.channel.write(chunk)
