"""From a provider's error to the step that fails in the same way. No I/O."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from llmstub.core import jsontext, kinds, limits
from llmstub.core.answer import Failure
from llmstub.dialects.base import Dialect, Json
from llmstub.engine.plan import BAD_GATEWAY
from llmstub.record.steps import Recorded, Step


def failed_call(
    dialect: Dialect, model: str, status: int, headers: Mapping[str, str], raw: bytes
) -> Recorded:
    """An error that llmstub words the same gets its name. Any other is kept as it came."""
    if not 200 <= status <= 599:
        return Recorded(None, [f"the whole call, which has the status {status} and no answer"])
    text = raw.decode(errors="replace")
    body, retry_after = jsontext.loads_or(text, text), _retry_after(headers)
    step: Step = {"status": status} if status in (204, 304) else {"status": status, "body": body}
    for kind in kinds.ERRORS:
        ours = _our_error(dialect, Failure(kind, model=model, retry_after=retry_after))
        if ours == (status, _gist(dialect, body)):
            step = {"error": kind}
    left_out = []
    if retry_after is not None:
        step["retry_after"] = retry_after
    elif "retry-after" in headers:
        left_out.append("the header retry-after, which is not a number of seconds")
    # The SDKs obey this header whatever the status is.
    if headers.get("x-should-retry") in ("true", "false"):
        step["headers"] = {"x-should-retry": headers["x-should-retry"]}
    if "location" in headers:  # It may be a signed URL.
        left_out.append("the header location")
    if text.encode() != raw:
        left_out.append("the bytes of the error that are not UTF-8")
    return Recorded(step, left_out)


def failed_stream(dialect: Dialect, model: str, error: Json) -> tuple[str, list[str]]:
    """The kind of an error inside a stream, where a step can only name one, and what is lost."""
    kind = dialect.readback.error_kind(error) or _most_alike(dialect, error)
    ours = _our_error(dialect, Failure(kind, model=model))[1]
    if error.get("message") == ours.get("message"):
        return kind, []
    return kind, [f"the words of the error in the stream: it is replayed as {kind}"]


def _our_error(dialect: Dialect, failure: Failure) -> tuple[int, Any]:
    if failure.kind == "bad_gateway":
        return 502, BAD_GATEWAY.decode()
    status, body = dialect.error(failure)
    return status, _gist(dialect, body)


def _gist(dialect: Dialect, body: Any) -> Any:
    return dialect.readback.error_in(body) if type(body) is dict else body


def _most_alike(dialect: Dialect, error: Json) -> str:
    words = {value for value in error.values() if type(value) is str}

    def likeness(kind: str) -> int:
        row = dialect.errors[kind]
        alike = any(word.startswith(row.message.partition("{")[0][:60]) for word in words)
        return 4 * alike + 2 * (row.code in words) + (row.type in words)

    return max(("server_error", *dialect.errors), key=likeness)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) / scale
            if 0 <= seconds <= limits.SECONDS:
                return int(seconds) if seconds.is_integer() else seconds
    return None
