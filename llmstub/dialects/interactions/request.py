"""Reading a request to Gemini's Interactions API, whose history is a flat list of steps."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llmstub.core import fastjson
from llmstub.core.answer import STAMP_LENGTH, Answer
from llmstub.core.conversation import (
    Conversation,
    Demands,
    Message,
    Refusal,
    Tool,
    ToolCall,
    add_call,
    add_text,
    extend,
)
from llmstub.core.errors import BadRequest
from llmstub.dialects.base import MODEL, Target
from llmstub.dialects.gemini.request import listed
from llmstub.dialects.responses.ids import Previous, read_response_id, response_id
from llmstub.dialects.shapes import (
    At,
    Json,
    attachment,
    dotted,
    each_object,
    integer_or_none,
    need,
    object_or_empty,
    objects,
    optional,
    optional_object,
    text_or_empty,
    texts_in,
)

MEDIA = ("image", "audio", "video", "document")
NO_TYPE = "The 'type' parameter is required at '{path}'."
NOT_FOUND = "Requested entity was not found."


class Options(NamedTuple):
    store: bool = True
    shows_thoughts: bool = True
    splits_arguments: bool = False
    is_background: bool = False
    media: list[str] = []
    """The kinds of output besides text that it asks for."""


# An interaction's id says what a response's does, so here too the server stores no history.


def interaction_id(answer: Answer, stamp: str, turns: int) -> str:
    return response_id(answer, stamp, turns, stored=True).replace("resp_", "v1_")


def stamp_in(given: str) -> str:
    """That of an interaction of llmstub's, or else an empty text."""
    return given.removeprefix("v1_")[:STAMP_LENGTH] if read_interaction_id(given, []) else ""


def read_interaction_id(given: str, answered: Sequence[str]) -> Previous | None:
    if not given.startswith("v1_"):
        return None
    return read_response_id(given.replace("v1_", "resp_", 1), answered)


# Requests


def parse(target: Target, body: Json) -> Conversation:
    if body.get("input") is None and not body.get("continuation_token"):
        raise BadRequest("Missing input.")
    conversation = Conversation(need(body.get("agent") or body.get("model"), str, "model"))
    conversation.stream = optional(body.get("stream"), False, "stream")
    config = optional_object(body.get("generation_config"), "generation_config")
    formats = listed(body.get("response_format"), "response_format")
    conversation.options = _options(body, config, formats)
    conversation.demands = _demands(config, formats)
    conversation.tools = list(_tools(body.get("tools"), "tools"))
    conversation.instructions = optional(body.get("system_instruction"), "", "system_instruction")
    if conversation.instructions:
        conversation.messages.append(Message("system", conversation.instructions))
    previous_id = optional(body.get("previous_interaction_id"), "", "previous_interaction_id")
    _read_steps(steps_in(body), conversation)
    if previous_id:
        _add_held_history(previous_id, conversation)
    return conversation


def parse_cancel(target: Target, body: Json) -> Conversation:
    given = target.path.rstrip("/").split("/")[-2]
    if not read_interaction_id(given, []):
        raise BadRequest(NOT_FOUND, status=404)
    return Conversation(MODEL, previous_id=given)


def steps_in(body: Json) -> list[Json]:
    """Content may stand in the list for a step of the user's."""
    given = body.get("input")
    return [given] if type(given) is dict else contents_in(given, "input")


def contents_in(value: Any, *path: At) -> list[Json]:
    if type(value) is str:
        return [{"type": "text", "text": value}]
    return [content for _, content in each_object(value, *path)]


def is_content_list(result: Any) -> bool:
    return type(result) is list and all("type" in object_or_empty(each) for each in result)


def is_from_model(kind: str) -> bool:
    """The results of the provider's own tools are part of its answer."""
    is_answer = kind in ("thought", "model_output") or kind.endswith(("_call", "_result"))
    return is_answer and kind != "function_result"


def _type_of(holder: Json, *path: At) -> str:
    if "type" not in holder:
        raise BadRequest(NO_TYPE.format(path=dotted(path)))
    return need(holder["type"], str, *path, "type")


def _type_of_step(step: Json, at: int) -> str:
    if "type" not in step and "role" in step:  # It is a turn, as the API once took them.
        return "model_output" if step["role"] in ("model", "assistant") else "user_input"
    return _type_of(step, "input", at)


def _read_steps(steps: list[Json], conversation: Conversation) -> None:
    messages = conversation.messages
    follows_content = False
    for at, step in enumerate(steps):
        kind = _type_of_step(step, at)
        is_content = kind == "text" or kind in MEDIA
        if is_content:
            if not follows_content:
                messages.append(Message("user", "", position=(at, 0)))
            _add_content(messages[-1], step, "input", at)
        elif kind in ("user_input", "system_input"):
            messages.append(Message(kind.removesuffix("_input"), "", position=(at, 0)))
            _add_contents(messages[-1], step.get("content"), "input", at, "content")
            _change_tools(step, at, conversation)
        elif kind == "function_result":
            messages.append(_result(step, at))
            conversation.ids.append(step["call_id"])
        elif is_from_model(kind):
            if not messages or messages[-1].role != "assistant":
                messages.append(Message("assistant", "", position=(at, 0)))
            _add_to_answer(kind, step, at, conversation)
        follows_content = is_content


def _add_to_answer(kind: str, step: Json, at: int, conversation: Conversation) -> None:
    answer = conversation.messages[-1]
    extend(answer, "signature", text_or_empty(step.get("signature")))
    if kind == "model_output":
        _add_contents(answer, step.get("content"), "input", at, "content")
    elif kind == "thought":
        for content in objects(step.get("summary")):
            extend(answer, "reasoning", text_or_empty(content.get("text")))
    elif kind == "function_call":
        call_id, name = (need(step.get(key), str, "input", at, key) for key in ("id", "name"))
        arguments = fastjson.dumps(step.get("arguments") or {}).decode()
        add_call(answer, ToolCall(call_id, name, arguments, (at, 0)))
        conversation.ids.append(call_id)


def _add_contents(message: Message, value: Any, *path: At) -> None:
    for index, content in enumerate(contents_in(value, *path)):
        _add_content(message, content, *path, index)


def _add_content(message: Message, content: Json, *path: At) -> None:
    kind = _type_of(content, *path)
    if kind == "text":
        # Agents keep a streamed answer as one text a delta, so the model's texts join up.
        separator = "" if message.role == "assistant" else "\n"
        add_text(message, optional(content.get("text"), "", *path, "text"), separator)
    else:
        message.attachments = (*message.attachments, attachment(kind, {"source": content}))


def _result(step: Json, at: int) -> Message:
    call_id = need(step.get("call_id"), str, "input", at, "call_id")
    message = Message("tool", "", tool_call_id=call_id, position=(at, 0))
    message.is_error = step.get("is_error") is True
    result = step.get("result")
    if type(result) is str or is_content_list(result):
        _add_contents(message, result, "input", at, "result")
    else:
        message.text = fastjson.dumps(result).decode()
    return message


def _add_held_history(previous_id: str, conversation: Conversation) -> None:
    conversation.partial, conversation.previous_id = True, previous_id
    conversation.ids.insert(0, previous_id)
    messages = conversation.messages
    called = {call.id for message in messages for call in message.tool_calls}
    results = (message.tool_call_id for message in messages if message.tool_call_id)
    answered = [call_id for call_id in results if call_id not in called]
    if previous := read_interaction_id(previous_id, answered):
        conversation.earlier_turns, conversation.earlier_tokens = previous.turns, previous.tokens
        conversation.open_calls = [ToolCall(call_id, "", "") for call_id in previous.open_calls]
    else:
        conversation.open_calls = None
        conversation.refusals.append(Refusal("previous_response_unknown", NOT_FOUND, status=404))


def _tools(value: Any, *path: At) -> Iterator[Tool]:
    for at, tool in each_object(value, *path):
        kind = _type_of(tool, *path, at)
        if kind == "function":
            name, schema = text_or_empty(tool.get("name")), tool.get("parameters")
            description = text_or_empty(tool.get("description"))
            yield Tool(name, description, schema, index=at, parameters=schema)
        else:
            yield Tool(kind, kind="hosted")


def _change_tools(step: Json, at: int, conversation: Conversation) -> None:
    if "added_tools" in step or "removed_tools" in step:
        added, removed = (
            list(_tools(step.get(key), "input", at, key))
            for key in ("added_tools", "removed_tools")
        )
        gone = {tool.name for tool in removed}
        conversation.tools = [tool for tool in conversation.tools if tool.name not in gone] + added


def _options(body: Json, config: Json, formats: list[Json]) -> Options:
    asked = [*texts_in(body.get("response_modalities")), *(each.get("type") for each in formats)]
    return Options(
        optional(body.get("store"), True, "store"),
        config.get("thinking_summaries") != "none",
        config.get("stream_function_call_arguments") is True,
        optional(body.get("background"), False, "background"),
        [kind for kind in MEDIA if kind in asked],
    )


def _demands(config: Json, formats: list[Json]) -> Demands:
    choice = config.get("tool_choice")
    allowed = object_or_empty(object_or_empty(choice).get("allowed_tools"))
    mode = text_or_empty(allowed.get("mode", choice)).lower()
    return Demands(
        "required" if mode == "any" else "none" if mode == "none" else "auto",
        texts_in(allowed.get("tools")),
        schema=_schema(formats),
        max_tokens=integer_or_none(config.get("max_output_tokens")) or None,
        stop_sequences=texts_in(config.get("stop_sequences")),
    )


def _schema(formats: list[Json]) -> Any:
    """A format may also be the JSON Schema itself."""
    for each in formats:
        if each.get("mime_type") == "application/json":
            return each.get("schema") or {}
        if each.get("type") in ("object", "array"):
            return each
    return None
