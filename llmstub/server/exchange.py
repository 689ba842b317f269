"""What the control routes share: reading a request, and answering with JSON."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from llmstub.core import fastjson, limits, names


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


def has_left(request: Request) -> bool:
    return bool(request.scope["llmstub.channel"].departure.done())


def json_response(value: Any, status: int = 200) -> Response:
    return Response(fastjson.dumps(value) + b"\n", status, media_type="application/json")
