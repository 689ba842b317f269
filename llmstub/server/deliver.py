"""Playing a plan that takes time or ends badly."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from llmstub.server.connection import Connection
from llmstub.server.plan import Headers, Pause, Plan
from llmstub.server.waits import ANSWERED, CLIENT_LEFT, Waits

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send


class Delivery:
    def __init__(self, plan: Plan, waits: Waits, connection: Connection) -> None:
        self._plan, self._waits, self._connection = plan, waits, connection
        self._how = CLIENT_LEFT  # Until the last byte is out, or the stub drops the call.

    async def play(self, headers: Headers, scope: Scope, receive: Receive, send: Send) -> str:
        """Returns how the call ended."""
        plan, connection = self._plan, self._connection
        if plan.before and (how := await self._waits.begin(plan.before, connection)) != ANSWERED:
            connection.abort()
            return how
        if plan.status is None:
            await connection.reset()
            return ANSWERED
        if plan.is_events and plan.flows:
            from llmstub.server.paced import PacedEvents

            await PacedEvents(self._chunks(), headers)(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": plan.status, "headers": headers})
            async for chunk in self._chunks():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        return self._how

    async def _chunks(self) -> AsyncIterator[bytes]:
        due = time.monotonic()
        for part in self._plan.parts:
            if not isinstance(part, Pause):
                yield part
                continue
            if part.is_pace:  # By the schedule, so that a high rate is not lost to timer slack.
                due += part.seconds or 0
                part = part._replace(seconds=max(0, due - time.monotonic()))
            waiting = self._waits.begin(part, self._connection)
            while part.ping and not (await asyncio.wait([waiting], timeout=1))[0]:
                yield part.ping
            if (how := await waiting) != ANSWERED:
                self._how = how
                self._connection.abort()
                return
            if not part.is_pace:
                due = time.monotonic()
        self._how = ANSWERED
        if self._plan.ending == "cut":
            self._connection.cut()
        elif self._plan.ending == "reset":
            await self._connection.reset()
