"""From what a provider answered to the step that answers the same. No I/O."""

import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from llmstub.core import jsontext, kinds, limits
from llmstub.core.answer import Answer, Failure, Usage, usual_finish
from llmstub.core.conversation import Conversation, ToolCall
from llmstub.core.credentials import REDACTED
from llmstub.core.errors import BadRequest
from llmstub.core.toolcalls import full_name
from llmstub.dialects.base import Dialect, Json
from llmstub.dialects.framing import Framing
from llmstub.engine.plan import BAD_GATEWAY
from llmstub.script.resolved import logged_step

Step = dict[str, Any]

# What reading an answer of an unexpected shape can raise.
_UNREADABLE = (LookupError, TypeError, AttributeError, ValueError, BadRequest)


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
        "tool": full_name(namespace, call.name or "unnamed"),
        **({} if args == {} else {"args": args}),
    }


class UpstreamAnswer:
    """An answer as it comes in, which can be made a step at any point."""

    def __init__(
        self, dialect: Dialect, conversation: Conversation, status: int, headers: Mapping[str, str]
    ) -> None:
        self._dialect = dialect
        self._conversation = conversation
        self._status = status
        self._headers = headers
        packed = headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if packed else None
        self._framing: Framing | None = None
        self._body = b""
        self._events: list[Json] = []
        self._garbled = False
        self.is_over = False
        """The stream's last event, or an error, has come."""
        self.add(b"")

    def add(self, chunk: bytes) -> None:
        try:
            self._body += self._inflater.decompress(chunk) if self._inflater else chunk
        except zlib.error:
            self._garbled = True
        if self._status == 200 and not self._framing:
            content_type = self._headers.get("content-type", "")
            self._framing = self._dialect.readback.framing_of(content_type, self._body)
        if self._framing:
            whole, self._body = self._framing.split(self._body)
            for data in whole:
                self._add_event(data)

    def _add_event(self, data: bytes) -> None:
        value = jsontext.loads_or(data)
        if self._dialect.readback.ends_stream(value if type(value) is dict else data):
            self.is_over = True
        elif data and type(value) is not dict:
            self._garbled = True
        if type(value) is dict:
            self._events.append(value)
            self.is_over = self.is_over or bool(self._dialect.readback.error_in(value))

    def step(self, broke: Step | None = None) -> Step:
        """``broke`` holds the keys for how the delivery ended, if not cleanly."""
        if self._status != 200:
            return self._error()
        try:
            if not self._framing:
                return self._plain(broke)
            for data in self._framing.split_rest(self._body, ended_cleanly=not broke):
                self._add_event(data)
                self._body = b""
            return self._streamed(self._events, broke)
        except _UNREADABLE:
            body = jsontext.loads_or(self._body)
            return {"status": 200, "body": body} if body else {"fault": "malformed"}

    def _plain(self, broke: Step | None) -> Step:
        if broke:
            return {**broke, "after": 0}
        if not self._body and not self._garbled:
            return {"fault": "empty"}
        body = jsontext.loads(self._body)
        if self._dialect.readback.error_in(body):
            return {"status": 200, "body": body}
        answer = self._dialect.readback.read_answer(body)
        return step_of(answer) | ({} if answer.usage else {"quirks": ["no_usage"]})

    def _streamed(self, events: list[Json], broke: Step | None) -> Step:
        dialect = self._dialect
        if not events and not broke:
            return {"fault": "malformed" if self._garbled or self._body else "empty"}
        error = next(filter(None, map(dialect.readback.error_in, events)), None)
        content = [event for event in events if not dialect.readback.error_in(event)]
        answer = dialect.readback.read_answer(dialect.readback.assemble(content))
        is_over = self.is_over or any(map(dialect.readback.ends_stream, content))
        if is_over and not error and not self._garbled:
            return step_of(answer)
        if error:
            ending = {"error": self._kind_in_stream(error)}
        else:
            ending = {"fault": "malformed"} if self._garbled else broke or {"fault": "truncate"}
        step = step_of(replace(answer, usage=None))
        return step | ending | {"after": self.pieces(step)}

    def pieces(self, step: Step) -> int:
        """How many pieces a replay will send, however the provider cut them."""
        return self._dialect.count_pieces(logged_step(step).answer, self._conversation)

    def _kind_in_stream(self, error: Json) -> str:
        words = {value for value in error.values() if type(value) is str}

        def likeness(kind: str) -> int:
            row = self._dialect.errors[kind]
            alike = any(word.startswith(row.message.partition("{")[0][:60]) for word in words)
            return 4 * alike + 2 * (row.code in words) + (row.type in words)

        return max(("server_error", *self._dialect.errors), key=likeness)

    def _error(self) -> Step:
        text = self._body.decode(errors="replace")
        body, retry = jsontext.loads_or(text, text), self._retry_after()
        step: Step = {"status": self._status, "body": body}
        for kind in kinds.ERRORS:
            failure = Failure(kind, model=self._conversation.model, retry_after=retry)
            ours = (
                BAD_GATEWAY.decode() if kind == "bad_gateway" else self._dialect.error(failure)[1]
            )
            status = 502 if kind == "bad_gateway" else self._dialect.errors[kind].status
            if status == self._status and self._gist(ours) == self._gist(body):
                step = {"error": kind}
        if self._status in (204, 304):
            del step["body"]
        return step if retry is None else step | {"retry_after": retry}

    def _gist(self, body: Any) -> Any:
        return self._dialect.readback.error_in(body) if type(body) is dict else body

    def _retry_after(self) -> float | None:
        for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if 0 <= (seconds := float(self._headers[name]) / scale) <= limits.SECONDS:
                    return int(seconds) if seconds.is_integer() else seconds
        return None


def scrubbed(value: Any, secrets: Sequence[str]) -> Any:
    """A provider's error may quote the key it was given, whole or with its middle starred out."""
    if isinstance(value, dict):
        return {scrubbed(key, secrets): scrubbed(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, REDACTED)
        return re.sub(r"\bsk-[\w-]{0,40}\*{3,}[\w-]*", REDACTED, value)
    return value
