"""From a provider's answer to the step that answers the same. No I/O.

It also says what a step leaves out, and why a call has none.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from llmstub.core import jsontext, kinds, limits, unpack
from llmstub.core.answer import Answer, Failure, Usage, usual_finish
from llmstub.core.conversation import Conversation, ToolCall, full_name
from llmstub.core.credentials import REDACTED, redact_keys, redact_text
from llmstub.core.errors import BadRequest
from llmstub.core.jsontext import with_texts
from llmstub.core.text import one_line, quote, shorten
from llmstub.dialects import DIALECTS, route_for
from llmstub.dialects.base import Dialect, Json
from llmstub.dialects.framing import Framing
from llmstub.dialects.readback import DONE, NO_STOP_REASON
from llmstub.engine.plan import BAD_GATEWAY
from llmstub.script.model import logged_step

Step = dict[str, Any]

# What reading an answer or a file of an unexpected shape can raise.
UNREADABLE = (
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    OverflowError,
    RecursionError,
    BadRequest,
)


class Recorded(NamedTuple):
    """What one call adds to a script."""

    step: Step | None
    left_out: Sequence[str] = ()
    """What the step does not hold, each as a phrase that can follow "left out:"."""
    call: int | None = None
    """The call's number in its log or file, or None for what belongs to no call."""
    awaited: str = ""
    """The id of an answer that is still being made in the background."""

    def without(self, secrets: Sequence[str]) -> "Recorded":
        left_out = scrubbed(list(self.left_out), secrets)
        step = with_texts(self.step, lambda text: _without(secrets, text))
        # An answer may well show a key in an example, so only an error is searched by shape.
        if step and "body" in step:
            step["body"] = scrubbed(step["body"], secrets)
        return self._replace(step=step, left_out=left_out)

    def phrases(self) -> list[str]:
        """They quote the provider, so each is made safe for a terminal and for a comment."""
        return [shorten(one_line(redact_keys(what)), 400) for what in self.left_out]

    def messages(self) -> list[str]:
        label = "" if self.call is None else f"call {self.call}: "
        return [f"{label}left out: {what}" for what in self.phrases()]


def step_of(answer: Answer) -> Step:
    step: Step = {"reasoning": answer.reasoning} if answer.reasoning else {}
    if answer.is_refusal and answer.text and not answer.calls:
        step["refusal"] = answer.text
    elif answer.text or not answer.calls:
        step["reply"] = answer.text or ""
    calls = list(map(_call, answer.calls))
    if calls:
        step |= calls[0] if len(calls) == 1 else {"tools": calls}
    if answer.finish_reason != usual_finish(calls):
        step["finish_reason"] = answer.finish_reason
    usage = answer.usage
    if usage and usage != Usage() and all(type(n) is int and 0 <= n < 10**15 for n in usage):
        step["usage"] = _usage(usage)
    if answer.quirks:
        step["quirks"] = list(answer.quirks)
    return step


def _usage(usage: Usage) -> Any:
    parts = {
        "cached": min(usage.cached, usage.prompt),
        "reasoning": min(usage.reasoning, usage.completion),
    }
    parts = {key: tokens for key, tokens in parts.items() if tokens}
    if not parts:
        return [usage.prompt, usage.completion]
    return {"prompt": usage.prompt, "completion": usage.completion, **parts}


def _call(call: ToolCall) -> Step:
    args = call.args if type(call.args) is dict and call.kind != "custom" else call.arguments
    # A tool that a search found is called in a namespace of its own name, which is not offered.
    namespace = "" if call.namespace == call.name else call.namespace
    return {
        "tool": full_name(namespace, call.name),
        **({} if args == {} else {"args": args}),
    }


def scrubbed(value: Any, secrets: Sequence[str]) -> Any:
    """An error may quote a key, also one that the saved request no longer has."""
    return with_texts(value, lambda text: redact_text(_without(secrets, text)))


def _without(secrets: Sequence[str], text: str) -> str:
    """A key may also be quoted with its middle starred out."""
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return re.sub(r"\bsk-[\w-]{0,40}\*{3,}[\w-]*", REDACTED, text)


def no_step_for(method: str, path: str) -> list[str]:
    """What is left out with a call that asks no model for an answer which llmstub can script."""
    if method in ("OPTIONS", "HEAD"):
        return []
    if method == "GET" and any(dialect.get(path) for dialect in DIALECTS):
        return []
    if fetched_by(method, path):
        return ["an answer that was fetched again, where a replay gives llmstub's own"]
    route = route_for(path)
    if method == "POST" and route:
        return [f"the answer to POST …{route.ending}, where a replay gives llmstub's own"]
    return [f"{method} {_last_word(path)}, which llmstub does not serve"]


class Fetch(NamedTuple):
    dialect: Dialect
    id: str


def fetched_by(method: str, path: str) -> Fetch | None:
    """The earlier answer that a call asks for, if it does."""
    for dialect in DIALECTS if method == "GET" else ():
        if dialect.stamp_fetched(path) is not None:
            return Fetch(dialect, path.rstrip("/").rpartition("/")[2])
    return None


def _last_word(path: str) -> str:
    """Other services keep keys of any shape in their paths, so only a plain word is shown."""
    found = re.search(r"[/:](?:[a-z][a-z_.-]{0,23}|(?:[A-Z]?[a-z]{3,10}){1,3})/?$", path)
    return f"…{found[0]}" if found else "…"


# Reading the bytes that a provider answered with, or its error.


_MALFORMED: Step = {"fault": "malformed"}


class UpstreamAnswer:
    """An answer as it comes in, which can be made a step at any point."""

    def __init__(
        self, dialect: Dialect, conversation: Conversation, status: int, headers: Mapping[str, str]
    ) -> None:
        self._dialect = dialect
        self._readback = dialect.readback
        self._conversation = conversation
        self._status = status
        self._headers = headers
        self._unpacker: unpack.Unpacker | None = None
        self._unread = ""
        """Why nothing is known of the body, if that is so."""
        self._framing: Framing | None = None
        self._body = b""
        self._events: list[Json] = []
        self._garbled = False
        self.is_over = False
        """The stream's last event, or an error, has come."""
        encoding = headers.get("content-encoding", "").strip().lower()
        if encoding in unpack.ENCODINGS:
            self._unpacker = unpack.Unpacker(encoding, limits.BODY_MB * limits.MB)
        elif encoding not in ("", "identity"):
            self._unread = f"its encoding {quote(encoding, 40)} is not read"
        self.add(b"")

    def add(self, chunk: bytes) -> None:
        if self._unread:
            return
        try:
            self._body += self._unpacker.add(chunk) if self._unpacker else chunk
        except unpack.Damaged:
            self._garbled = True
        except unpack.TooLarge:
            self._unread = f"it unpacks to more than {limits.BODY_MB} MB"
        if self._status == 200 and not self._framing:
            content_type = self._headers.get("content-type", "")
            self._framing = self._readback.framing_of(content_type, self._body)
        if self._framing:
            whole, self._body = self._framing.split(self._body)
            for data in whole:
                self._add_event(data)

    def _add_event(self, data: bytes) -> None:
        data = data.strip()
        value = jsontext.loads_or(data)
        if type(value) is dict:
            self._events.append(value)
            if self._readback.ends_stream(value) or self._readback.error_in(value):
                self.is_over = True
        elif self._readback.ends_stream(data):
            self.is_over = True
        elif data not in (b"", DONE):
            self._garbled = True

    def recorded(self, broke: Step | None = None) -> Recorded:
        """``broke`` holds the keys for how the delivery ended, if not cleanly."""
        if self._unread:
            return Recorded(None, [f"the whole answer, as {self._unread}"])
        if self._status != 200:
            model = self._conversation.model
            return failed_call(self._dialect, model, self._status, self._headers, self._body)
        if not self._framing:
            return self._plain(broke)
        for data in self._framing.split_rest(self._body, ended_cleanly=not broke):
            self._add_event(data)
            self._body = b""
        try:
            return self._streamed(broke)
        except UNREADABLE:
            return _as_malformed("the events of the stream, which are not this API's")

    def fetched(self) -> Recorded | None:
        """What a poll for an answer brought, if that is all of it. A stream may start anywhere."""
        recorded = self.recorded()
        is_whole = recorded.step and "fault" not in recorded.step and not recorded.awaited
        return recorded if is_whole and self._status == 200 and not self._framing else None

    def pieces(self, step: Step) -> int:
        """How many pieces a replay will send, however the provider cut them."""
        return self._dialect.count_pieces(logged_step(step).answer, self._conversation)

    def _plain(self, broke: Step | None) -> Recorded:
        if broke:
            left_out = ["the part of the body that came before the break"] if self._body else []
            return Recorded({**broke, "after": 0}, left_out)
        if not self._body and not self._garbled:
            return Recorded({"fault": "empty"})
        body = jsontext.loads_or(self._body)
        if body is None:
            return _as_malformed("the body, which is not JSON")
        as_it_came = {"status": 200, "body": body}
        try:
            if self._readback.error_in(body):
                return Recorded(as_it_came)
            if body.get("status") in ("queued", "in_progress") and type(body.get("id")) is str:
                what = "the answer, which is made in the background, until it is fetched"
                return Recorded({"reply": ""}, [what], awaited=body["id"])
            answer, left_out = self._readback.read_answer(body)
        except UNREADABLE:
            what = "the meaning of a body that is not this API's: it is replayed as it came"
            return Recorded(as_it_came, [what])
        if not answer.usage:
            answer = replace(answer, quirks=[*answer.quirks, "no_usage"])
        return Recorded(step_of(answer), left_out)

    def _streamed(self, broke: Step | None) -> Recorded:
        readback = self._readback
        if not self._events and not broke:
            if self._garbled or self._body.strip():
                return _as_malformed("the body, which has no event in it")
            return Recorded({"fault": "empty"})
        error = next(filter(None, map(readback.error_in, self._events)), None)
        content = [event for event in self._events if not readback.error_in(event)]
        answer, left_out = readback.read_answer(readback.assemble(content))
        if not error and not self._garbled:
            if self.is_over:
                return Recorded(step_of(answer), left_out)
            if not broke and any(map(readback.ends_answer, content)):
                what = "that the stream closed without its last event: the replay sends one"
                return Recorded(step_of(answer), [*left_out, what])
        left_out = [what for what in left_out if what != NO_STOP_REASON]
        ending = broke or {"fault": "truncate"}
        if error:
            kind, lost = failed_stream(self._dialect, self._conversation.model, error)
            ending = {"error": kind}
            left_out += lost
        elif self._garbled:
            ending = _MALFORMED
            left_out.append("an event that is not JSON: the replay has one after the last piece")
        step = step_of(replace(answer, usage=None))
        return Recorded(step | ending | {"after": self.pieces(step)}, left_out)


def _as_malformed(what: str) -> Recorded:
    return Recorded(_MALFORMED, [f"{what}: it is replayed as the fault malformed"])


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
