"""The cassettes of VCR.py and of Ruby's VCR, which differ in a few names."""

import base64
from typing import Any

from llmstub.core import jsontext
from llmstub.dialects.shapes import Json
from llmstub.record.formats.exchanges import Exchange, Headers, as_bytes, read_exchanges
from llmstub.record.formats.source import Source
from llmstub.record.steps import Recorded


def read(key: str, tool: str, source: Source) -> list[Recorded] | None:
    if type(source.data) is not dict or type(source.data.get(key)) is not list:
        return None
    return read_exchanges(source.path, enumerate(source.data[key]), _exchange, tool)


def _exchange(interaction: Json) -> Exchange:
    request, response = interaction["request"], interaction["response"]
    # Older cassettes of httpx calls spell the status and the body differently.
    status = response["status_code"] if "status_code" in response else response["status"]["code"]
    return Exchange(
        method=request["method"],
        url=request["uri"],
        request_headers=_headers(request),
        request_body=_body(request),
        status=int(status),
        headers=_headers(response),
        body=_body(response),
    )


def _headers(message: Json) -> Headers:
    return [
        (name, _text(value))
        for name, values in (message.get("headers") or {}).items()
        for value in (values if type(values) is list else [values])
    ]


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else jsontext.dumps(value)


def _body(message: Json) -> bytes | None:
    if "parsed_body" in message:
        return jsontext.dumps(message["parsed_body"]).encode()
    body = message.get("body", message.get("content"))
    if type(body) is dict and "base64_string" in body:
        return base64.b64decode(body["base64_string"])
    if type(body) is dict:
        body = body.get("string")
    return as_bytes(body) if isinstance(body, str | bytes) else None
