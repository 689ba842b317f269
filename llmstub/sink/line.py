"""One line of the log: version 1 of the log format."""

from __future__ import annotations

import time
from functools import lru_cache
from typing import Any

from llmstub.core.fastjson import dumps
from llmstub.sink.files import VERSION

_LINE = (
    b'{"at":"%b","method":"%b","path":%b,"call":%d,"step":%b,"v":%d,"time":%.3f,"load":%d,%b,'
    b'"body":%b}\n'
)


def encode(
    method: str, path: str, call: int, step: bytes, load: int, fields: dict[str, Any], body: bytes
) -> bytes:
    """``step`` and ``body`` are JSON on one line already. ``fields`` is never empty."""
    now = time.time()
    rest = dumps(fields)[1:-1]
    at = timestamp(int(now)).encode()
    return _LINE % (at, method.encode(), dumps(path), call, step, VERSION, now, load, rest, body)


@lru_cache(maxsize=1)
def timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
