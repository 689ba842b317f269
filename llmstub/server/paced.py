"""Server-sent events that flow over time. Imported on first use: it is slow to load and run."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse

from llmstub.server.plan import Headers


class PacedEvents(EventSourceResponse):
    def __init__(self, chunks: AsyncIterator[bytes], headers: Headers) -> None:
        super().__init__(chunks, ping=0)  # Its pings hold the time of day.
        self.raw_headers = headers

    @staticmethod
    async def _listen_for_exit_signal() -> None:
        # Its exit flag is shared by every server in the process, and ends a stream as if it were
        # complete. A stub that stops aborts its connections instead.
        await asyncio.Future()
