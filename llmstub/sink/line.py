"""One line of the log: version 1 of the log format."""

from __future__ import annotations

import time
from functools import lru_cache
from typing import Any

from llmstub.core.fastjson import dumps
from llmstub.sink.files import VERSION

_LINE = b'{"at":"%b",%b,"step":%b,"v":%d,"time":%d.%03d,"load":%d,%b,"body":%b}\n'


def encode(
    method: str, path: str, call: int, step: bytes, load: int, fields: dict[str, Any], body: bytes
) -> bytes:
    """``step`` and ``body`` are JSON on one line already. ``fields`` is never empty."""
    seconds, ms = divmod(time.time_ns() // 1_000_000, 1000)
    head = dumps({"method": method, "path": path, "call": call})[1:-1]
    rest = dumps(fields)[1:-1]
    return _LINE % (timestamp(seconds), head, step, VERSION, seconds, ms, load, rest, body)


@lru_cache(maxsize=1)
def timestamp(seconds: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)).encode()
