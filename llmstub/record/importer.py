"""Steps from a saved conversation or a VCR.py cassette."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

from llmstub.core import jsontext, limits
from llmstub.core.answer import Answer, usual_finish
from llmstub.core.conversation import Conversation
from llmstub.core.credentials import secrets_of
from llmstub.core.errors import BadRequest, ScriptError
from llmstub.dialects import DIALECTS, route_for
from llmstub.dialects.base import Target
from llmstub.record.steps import Step, UpstreamAnswer, scrubbed, step_of
from llmstub.script import files

_LIMIT = limits.BODY_MB * limits.MB
_EXPECTED = (
    "Expected JSON or YAML that holds a list of messages, a request body in any dialect, "
    "one line of an llmstub log, or a VCR.py cassette."
)


def steps_from(path: str) -> list[Step]:
    try:
        saved = files.read_file(path, _LIMIT, foreign=True).data
    except ScriptError as error:
        if path.endswith(".jsonl") and os.path.isfile(path):
            hint = "Its last line holds the whole conversation: tail -n 1 LOG > last.json"
            raise ScriptError(f"{path} is not one JSON value. Is it a whole log?", hint) from None
        raise ScriptError(error.message, _EXPECTED) from None
    if isinstance(saved, dict) and "interactions" in saved:
        steps = list(_from_cassette(saved["interactions"], path))
        if not steps:
            raise ScriptError(f"The cassette {path} holds no call to a model.", _EXPECTED)
        return steps
    if isinstance(saved, dict) and isinstance(saved.get("body"), dict):
        saved = saved["body"]
    steps = list(_from_conversation(saved, path))
    if not steps:
        raise ScriptError(f"{path} has no assistant turn to make a step of.", _EXPECTED)
    return steps


def _from_conversation(saved: Any, path: str) -> Iterator[Step]:
    _lower_roles(saved)
    for dialect in DIALECTS if isinstance(saved, dict | list) else ():
        if body := dialect.readback.saved_request(saved):
            break
    else:
        raise ScriptError(f"{path} is not a conversation.", _EXPECTED)
    try:
        messages = dialect.routes()[0].read(Target(""), body).messages
    except (BadRequest, TypeError) as error:
        raise ScriptError(f"{path} is not a conversation: {error}", _EXPECTED) from None
    for role, group in groupby(messages, lambda message: message.role):
        if role == "assistant":
            turn = list(group)
            calls = [call for message in turn for call in message.tool_calls]
            text = "\n".join(filter(None, (message.text for message in turn)))
            reasoning = "\n".join(filter(None, (message.reasoning for message in turn)))
            yield step_of(Answer(text, reasoning, calls, finish_reason=usual_finish(calls)))


def _lower_roles(saved: Any) -> None:
    """Frameworks that keep a role as an enum save its name, such as USER."""
    for messages in saved.values() if isinstance(saved, dict) else [saved]:
        for message in messages if isinstance(messages, list) else ():
            if isinstance(message, dict) and isinstance(message.get("role"), str):
                message["role"] = message["role"].lower()


def _from_cassette(interactions: Any, path: str) -> Iterator[Step]:
    for number, interaction in enumerate(interactions if isinstance(interactions, list) else (), 1):
        try:
            if step := _from_interaction(interaction["request"], interaction["response"]):
                yield step
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            message = f"{path}, interaction {number} is not as VCR.py writes one: {error!r}."
            raise ScriptError(message, _EXPECTED) from None


def _from_interaction(request: dict[str, Any], response: dict[str, Any]) -> Step | None:
    url = urlsplit(request["uri"])
    route = route_for(url.path)
    if request["method"].upper() != "POST" or route is None or route.respond:
        return None
    try:
        conversation = route.read(
            Target(url.path, url.query), jsontext.loads_or(request.get("body") or "")
        )
    except BadRequest:  # Cassettes are often saved with the request's body filtered out.
        conversation = Conversation("")
    if conversation.errand:
        return None
    # Older cassettes of httpx calls spell these differently.
    status = response["status"]["code"] if "status" in response else response["status_code"]
    body = response["body"]["string"] if "body" in response else response["content"]
    body = body if isinstance(body, bytes) else (body or "").encode()
    headers = _headers(response)
    if body[:1] not in (b"\x1f", b"\x78"):  # It was saved decompressed.
        headers.pop("content-encoding", None)
    answer = UpstreamAnswer(route.dialect, conversation, status, headers)
    answer.add(body)
    sent = [(name.encode(), value.encode()) for name, value in _headers(request).items()]
    step: Step = scrubbed(answer.step(), secrets_of(sent, url.path, url.query))
    return step


def _headers(message: dict[str, Any]) -> dict[str, str]:
    pairs = (message.get("headers") or {}).items()
    return {name.lower(): str(v[0] if isinstance(v, list) else v) for name, v in pairs if v}
