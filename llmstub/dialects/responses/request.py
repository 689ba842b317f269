"""Reading a request to OpenAI Responses."""

from typing import Any, NamedTuple

from llmstub.core.conversation import Conversation, Message, Refusal, ToolCall
from llmstub.core.errors import BadRequest
from llmstub.dialects import openai
from llmstub.dialects.base import SOCKET_METHOD, Json, Target
from llmstub.dialects.responses import ids, tools
from llmstub.dialects.responses.items import ItemReader, answered_calls
from llmstub.dialects.shapes import object_or_empty, optional, optional_list, text_or_empty, wrong

# The settings that a response repeats, with what it says when the request does not.
_ECHOED: dict[str, tuple[tuple[type, ...], Any]] = {
    "frequency_penalty": ((int, float), 0.0),
    "max_output_tokens": ((int,), None),
    "max_tool_calls": ((int,), None),
    "metadata": ((dict,), {}),
    "parallel_tool_calls": ((bool,), True),
    "presence_penalty": ((int, float), 0.0),
    "previous_response_id": ((str,), None),
    "prompt_cache_key": ((str,), None),
    "reasoning": ((dict,), {"effort": None, "summary": None}),
    "safety_identifier": ((str,), None),
    "temperature": ((int, float), 1.0),
    "text": ((dict,), {"format": {"type": "text"}}),
    "tool_choice": ((str, dict), "auto"),
    "top_logprobs": ((int,), 0),
    "top_p": ((int, float), 1.0),
    "truncation": ((str,), "disabled"),
    "user": ((str,), None),
}


class Echo(NamedTuple):
    """What a response takes over from its request."""

    store: bool = True
    settings: Json = {}
    padding: Json = {}
    is_on_socket: bool = False
    kept_by_compaction: list[Json] | None = None
    """The items that come before the compaction, if the request came to the route for that."""


def parse(target: Target, body: Json) -> Conversation:
    conversation = Conversation(openai.model_of(target, body))
    conversation.stream = optional(body.get("stream"), False, "stream")
    offered = list(tools.read_tools(body.get("tools"), "tools"))
    conversation.tools = offered
    conversation.options = _echo(body, body.get("tools") or [])
    conversation.demands = openai.read_demands(
        body, object_or_empty(body.get("text")).get("format")
    )
    if target.method == SOCKET_METHOD:
        _read_socket_keys(body, conversation)
    conversation.instructions = optional(body.get("instructions"), "", "instructions")
    if conversation.instructions:
        conversation.messages.append(Message("system", conversation.instructions))
    if target.held is None:
        _held_history(body, conversation)
    else:
        conversation.ids.append(body["previous_response_id"])
    items = body.get("input")
    if type(items) is str:
        items = [{"role": "user", "content": items}]
    has_other_input = conversation.partial or target.held or body.get("prompt")
    if items is None and (has_other_input or conversation.errand):
        items = []
    if type(items) is not list:
        raise wrong(items, "a string or an array", "input")
    ItemReader(conversation, offered).read(target.held or [], items)
    return conversation


def parse_for_errand(target: Target, body: Json) -> Conversation:
    """Counting tokens and compacting need no input, and never stream."""
    items = [] if body.get("input") is None else body["input"]
    return parse(target, body | {"input": items, "stream": False})


def parse_compaction(target: Target, body: Json) -> Conversation:
    conversation = parse_for_errand(target, body)
    conversation.errand = "compaction"
    kept = [
        {
            "id": f"msg_{index:024x}",
            "type": "message",
            "status": "completed",
            "role": "user",
            "content": [{"type": "input_text", "text": message.text}],
        }
        for index, message in enumerate(conversation.messages)
        if message.role == "user" and message.text
    ]
    conversation.options = conversation.options._replace(kept_by_compaction=kept)
    return conversation


def _read_socket_keys(body: Json, conversation: Conversation) -> None:
    if body.get("type") != "response.create":
        kind = text_or_empty(body.get("type"))[:60]
        raise BadRequest(
            f"The message's type is {kind!r}; llmstub reads 'response.create'.", "type"
        )
    conversation.stream = True
    conversation.options = conversation.options._replace(is_on_socket=True)
    if body.get("generate") is False:
        conversation.errand = "warm_up"


def _echo(body: Json, offered: list[Json]) -> Echo:
    settings = {
        key: body[key] if type(body.get(key)) in types else usual
        for key, (types, usual) in _ECHOED.items()
    }
    for key in ("reasoning", "text"):
        settings[key] = _ECHOED[key][1] | settings[key]
    unsaid = {"description": None, "strict": None, "parameters": None}
    settings["tools"] = [unsaid | tool if tool["type"] == "function" else tool for tool in offered]
    optional_list(body.get("include"), "include")
    return Echo(optional(body.get("store"), True, "store"), settings, openai.obfuscation(body))


def _held_history(body: Json, conversation: Conversation) -> None:
    if body.get("conversation"):
        conversation.partial, conversation.open_calls = True, None
    previous_id = optional(body.get("previous_response_id"), "", "previous_response_id")
    if not previous_id:
        return
    conversation.partial, conversation.open_calls = True, None
    conversation.previous_id = previous_id
    conversation.ids.append(previous_id)
    if previous := ids.read_response_id(previous_id, answered_calls(body.get("input"))):
        conversation.earlier_turns = previous.turns
        conversation.earlier_tokens = previous.tokens
        conversation.open_calls = [ToolCall(call, "", "") for call in previous.open_calls]
    if not previous or not previous.stored:
        words = f"Previous response with id '{previous_id}' not found."
        code = "previous_response_not_found"
        conversation.refusals.append(
            Refusal("previous_response_unknown", words, "previous_response_id", code)
        )
