"""The floor: a bare ASGI app that reads the body and sends fixed bytes."""

from typing import Any

BODY = (
    b'{"choices":[{"index":0,"message":{"role":"assistant","tool_calls":[{"id":"call_0",'
    b'"type":"function","function":{"name":"tool_0",'
    b'"arguments":"{\\"command\\":\\"make test-0000\\",\\"timeout\\":60}"}}]},'
    b'"finish_reason":"tool_calls"}]}'
)
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(BODY))]


async def app(scope: Any, receive: Any, send: Any) -> None:
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
    await send({"type": "http.response.body", "body": BODY})
