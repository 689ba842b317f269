"""What the control routes share: reading a request, and answering with JSON."""

import asyncio
from collections.abc import Iterator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from llmstub.core import fastjson, limits, names
from llmstub.server.channel import HttpChannel
from llmstub.server.waits import sleep


def stub_name(request: Request) -> str:
    return names.checked(request.path_params["name"])


async def limited_body(request: Request) -> bytes:
    """The body, or enough of it to show that it is over the limit of a script."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.SCRIPT_BYTES:
            break
    return bytes(body)


def departure_of(request: Request) -> asyncio.Future[None]:
    """It is done once the client has left."""
    channel: HttpChannel = request.scope["llmstub.channel"]
    return channel.departure


async def sleep_through(pauses: Iterator[float], request: Request) -> None:
    """Each look at the log is in a thread. The wait ends early if the client leaves."""
    while (pause := await asyncio.to_thread(next, pauses, None)) is not None:
        if departure_of(request).done():
            return
        await sleep(pause)


def json_response(value: Any, status: int = 200) -> Response:
    return Response(fastjson.dumps(value) + b"\n", status, media_type="application/json")
