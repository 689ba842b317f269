"""Reading a request to OpenAI Responses, where one assistant turn is several items."""

from typing import Any, NamedTuple

from llmstub.core.conversation import Conversation, Message, Refusal, Tool, ToolCall, add_call
from llmstub.dialects import openai, response_ids
from llmstub.dialects.base import Json, Target
from llmstub.dialects.shapes import content, need, objects, one_of, optional, text_or_empty, wrong

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}

# The settings that a response repeats, with what it says when the request does not.
_ECHOED: dict[str, tuple[tuple[type, ...], Any]] = {
    "max_output_tokens": ((int,), None),
    "metadata": ((dict,), {}),
    "parallel_tool_calls": ((bool,), True),
    "previous_response_id": ((str,), None),
    "reasoning": ((dict,), {"effort": None, "summary": None}),
    "temperature": ((int, float), 1.0),
    "text": ((dict,), {"format": {"type": "text"}}),
    "tool_choice": ((str, dict), "auto"),
    "top_p": ((int, float), 1.0),
    "truncation": ((str,), "disabled"),
}


class Echo(NamedTuple):
    """What a response takes over from its request."""

    store: bool
    encrypts: bool
    settings: Json


def parse(target: Target, body: Json) -> Conversation:
    conversation = Conversation(openai.model_of(target, body))
    conversation.stream = optional(body.get("stream"), False, "stream")
    tools = optional(body.get("tools"), list[Any](), "tools")
    conversation.tools = [_tool(tool, at) for at, tool in enumerate(tools)]
    conversation.options = _echo(body, tools)
    if instructions := optional(body.get("instructions"), "", "instructions"):
        conversation.messages.append(Message("system", instructions))
    _held_history(body, conversation)
    items = body.get("input")
    if type(items) is str:
        conversation.messages.append(Message("user", items))
    elif type(items) is list:
        _Items(conversation).read(items)
    elif items is not None or not (conversation.partial or body.get("prompt")):
        raise wrong(items, "a string or an array", "input")
    return conversation


def _tool(tool: Any, at: int) -> Tool:
    kind = need(need(tool, dict, "tools", at).get("type"), str, "tools", at, "type")
    if kind == "function":
        return openai.function_tool(tool, at, "tools", at)
    return Tool(text_or_empty(tool.get("name")) or kind, schema=tool, index=at, is_function=False)


def _echo(body: Json, tools: list[Json]) -> Echo:
    settings = {
        key: body[key] if type(body.get(key)) in types else usual
        for key, (types, usual) in _ECHOED.items()
    }
    unsaid = {"strict": None, "parameters": None}
    settings["tools"] = [unsaid | tool if tool["type"] == "function" else tool for tool in tools]
    included = optional(body.get("include"), list[Any](), "include")
    encrypts = "reasoning.encrypted_content" in included
    return Echo(optional(body.get("store"), True, "store"), encrypts, settings)


def _held_history(body: Json, conversation: Conversation) -> None:
    if body.get("conversation"):
        conversation.partial, conversation.open_calls = True, None
    id = optional(body.get("previous_response_id"), "", "previous_response_id")
    if not id:
        return
    conversation.partial, conversation.open_calls = True, None
    conversation.ids.append(id)
    if previous := response_ids.read_response_id(id):
        conversation.earlier_turns = previous.turns
        conversation.open_calls = [ToolCall(call, "", "") for call in previous.open_calls]
    if not previous or not previous.stored:
        words = f"Previous response with id '{id}' not found."
        code = "previous_response_not_found"
        conversation.refusals.append(
            Refusal("previous_response_unknown", words, "previous_response_id", code)
        )


class _Items:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.seen: set[str] = set()
        self.lone_reasoning = ""

    def read(self, items: list[Any]) -> None:
        for at, item in enumerate(items):
            id = optional(need(item, dict, "input", at).get("id"), "", "input", at, "id")
            usual = "item_reference" if id and "role" not in item else "message"
            kind = optional(item.get("type"), usual, "input", at, "type")
            if id in self.seen:
                self.refuse(
                    "id_duplicated",
                    f"Duplicate item found with id {id}. Remove duplicate items from your input "
                    "and try again.",
                )
            elif id:
                self.seen.add(id)
            self.add(kind, item, id, at)
        self.end_turn()

    def add(self, kind: str, item: Json, id: str, at: int) -> None:
        if kind == "message":
            role = _ROLES[one_of(item.get("role"), _ROLES, "input", at, "role")]
            text, attachments = content(item.get("content"), "input", at, "content")
            if role == "assistant":
                turn = self.turn(id, at)
                turn.text = f"{turn.text}\n{text}" if turn.text else text
            else:
                self.add_message(Message(role, text, attachments=attachments, position=(at, 0)))
        elif kind == "reasoning":
            parts = objects(item.get("summary")) or objects(item.get("content"))
            turn = self.turn(id, at)
            texts = [turn.reasoning, *(text_or_empty(part.get("text")) for part in parts)]
            turn.reasoning, self.lone_reasoning = "\n".join(filter(None, texts)), id
        elif kind == "function_call":
            self.function_call(item, id, at)
        elif kind == "function_call_output":
            text, attachments = content(item.get("output"), "input", at, "output")
            call_id = need(item.get("call_id"), str, "input", at, "call_id")
            self.conversation.ids.append(call_id)
            self.add_message(Message("tool", text, (), call_id, "", attachments, (at, 0)))
        elif kind == "item_reference":
            self.reference(id, at)
        elif kind.endswith("_call"):  # A built-in tool's call and output, whose rules differ.
            self.turn(id, at)
        elif kind.endswith("_output"):
            self.add_message(Message("tool", text_or_empty(item.get("output")), position=(at, 0)))
        else:
            self.lone_reasoning = ""

    def function_call(self, item: Json, id: str, at: int) -> None:
        keys = ("call_id", "name", "arguments")
        call_id, name, arguments = (need(item.get(key), str, "input", at, key) for key in keys)
        self.call(ToolCall(call_id, name, arguments, (at, 0)), id)
        if id and not id.startswith("fc"):
            words = f"Invalid 'input[{at}].id': '{id}'. Expected an ID that begins with 'fc'."
            self.refuse("id_invalid", words, f"input[{at}].id", "invalid_value")

    def reference(self, id: str, at: int) -> None:
        """An item that the provider stored. Its id says what kind it is, but not what it held."""
        if call_id := response_ids.call_id_in(id):
            self.call(ToolCall(call_id, "item_reference", "", (at, 0)), id)
        elif id.startswith(("msg_", "rs_")):
            self.turn(id, at)
            self.lone_reasoning = id if id.startswith("rs_") else ""
        else:
            self.conversation.open_calls, self.lone_reasoning = None, ""

    def call(self, call: ToolCall, id: str) -> None:
        add_call(self.turn(id, call.position[0]), call)
        self.conversation.ids.append(call.id)

    def turn(self, id: str, at: int) -> Message:
        """The assistant message that this item is part of."""
        messages = self.conversation.messages
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant", "", position=(at, 0)))
        if id:
            self.conversation.ids.append(id)
        self.lone_reasoning = ""
        return messages[-1]

    def add_message(self, message: Message) -> None:
        self.end_turn()
        self.conversation.messages.append(message)

    def end_turn(self) -> None:
        if self.lone_reasoning:
            self.refuse(
                "reasoning_orphaned",
                f"Item '{self.lone_reasoning}' of type 'reasoning' was provided without its "
                "required following item.",
            )
        self.lone_reasoning = ""

    def refuse(self, code: str, words: str, param: str = "input", own: str | None = None) -> None:
        self.conversation.refusals.append(Refusal(code, words, param, own))
