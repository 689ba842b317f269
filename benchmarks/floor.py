"""The floor: a bare ASGI app that reads the body and sends fixed bytes."""

from typing import Any

BODY = b'{"choices":[{"index":0,"message":{"role":"assistant","content":"Hello"}}]}'
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(BODY))]


async def app(scope: Any, receive: Any, send: Any) -> None:
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
    await send({"type": "http.response.body", "body": BODY})
