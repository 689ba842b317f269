"""From an answer to the step that answers the same, and what to say of a call with none. No I/O."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from llmstub.core.answer import Answer, Usage, usual_finish
from llmstub.core.conversation import ToolCall, full_name
from llmstub.core.credentials import REDACTED, redact_keys, redact_text
from llmstub.core.errors import BadRequest
from llmstub.core.jsontext import with_texts
from llmstub.core.text import one_line, shorten
from llmstub.dialects import DIALECTS, route_for
from llmstub.dialects.base import Dialect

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
