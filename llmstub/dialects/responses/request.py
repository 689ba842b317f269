"""Reading a request to OpenAI Responses, where one assistant turn is several items."""

from typing import Any, NamedTuple

from llmstub.core.conversation import (
    REFERENCE,
    Conversation,
    Message,
    Refusal,
    Tool,
    ToolCall,
    add_call,
    add_text,
    extend,
)
from llmstub.core.errors import BadRequest
from llmstub.dialects import openai
from llmstub.dialects.base import SOCKET_METHOD, Json, Target
from llmstub.dialects.responses import ids, tools
from llmstub.dialects.shapes import (
    attachment,
    content,
    need,
    object_or_empty,
    objects,
    one_of,
    optional,
    read_content,
    text_or_empty,
    wrong,
)

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}

# Encrypted content starts so.
ENCRYPTED = "gAAAA"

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
    may_lack_input = (
        conversation.partial or conversation.errand or target.held or body.get("prompt")
    )
    if type(items) is not list and not (items is None and may_lack_input):
        raise wrong(items, "a string or an array", "input")
    _Items(conversation, offered).read(target.held or [], items or [])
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
    optional(body.get("include"), list[Any](), "include")
    return Echo(optional(body.get("store"), True, "store"), settings, openai.obfuscation(body))


def _answered(items: Any) -> list[str]:
    """The call ids of those results whose calls are not among the items."""
    kinds_and_ids = [(item.get("type"), item.get("call_id")) for item in objects(items)]
    typed = [(kind, id) for kind, id in kinds_and_ids if type(kind) is type(id) is str]
    called = {id for kind, id in typed if kind in tools.CALL_KINDS}
    return [str(id) for kind, id in typed if kind in tools.RESULT_TYPES and id not in called]


def _held_history(body: Json, conversation: Conversation) -> None:
    if body.get("conversation"):
        conversation.partial, conversation.open_calls = True, None
    id = optional(body.get("previous_response_id"), "", "previous_response_id")
    if not id:
        return
    conversation.partial, conversation.open_calls = True, None
    conversation.previous_id = id
    conversation.ids.append(id)
    if previous := ids.read_response_id(id, _answered(body.get("input"))):
        conversation.earlier_turns = previous.turns
        conversation.earlier_tokens = previous.tokens
        conversation.open_calls = [ToolCall(call, "", "") for call in previous.open_calls]
    if not previous or not previous.stored:
        words = f"Previous response with id '{id}' not found."
        code = "previous_response_not_found"
        conversation.refusals.append(
            Refusal("previous_response_unknown", words, "previous_response_id", code)
        )


class _Items:
    def __init__(self, conversation: Conversation, offered: list[Tool]) -> None:
        self.conversation = conversation
        self.offered = offered
        self.seen: set[str] = set()
        self.lone_reasoning = ""
        self.is_self_contained = False
        """The latest reasoning item came with its encrypted content."""
        self.run_by_provider: set[str] = set()
        self.answered: dict[str, str] = {}

    def read(self, held: list[Any], items: list[Any]) -> None:
        self.answered = ids.by_digest(_answered([*held, *items]))
        for at, item in (*enumerate(held), *enumerate(items)):
            id = optional(need(item, dict, "input", at).get("id"), "", "input", at, "id")
            usual = "item_reference" if id and "role" not in item else "message"
            kind = optional(item.get("type"), usual, "input", at, "type")
            # A local shell's result has its call's id for an id.
            if id in self.seen and kind != "local_shell_call_output":
                self.refuse(
                    "id_duplicated",
                    f"Duplicate item found with id {id}. Remove duplicate items from your input "
                    "and try again.",
                )
            elif id:
                self.seen.add(id)
            self.add(kind, item, id, at)
        self.end_turn()
        if items and items[-1].get("type") == "compaction_trigger":
            self.conversation.errand = "compaction"

    def add(self, kind: str, item: Json, id: str, at: int) -> None:
        if kind in ("additional_tools", "tool_search_output"):
            self.offered += tools.read_tools(item.get("tools"), "input", at, "tools")
        if kind in ("message", "agent_message"):
            self.message(kind, item, id, at)
        elif kind == "reasoning":
            parts = objects(item.get("summary")) or objects(item.get("content"))
            turn = self.turn(id, at)
            for text in filter(None, (text_or_empty(part.get("text")) for part in parts)):
                extend(turn, "reasoning", f"\n{text}" if turn.reasoning else text)
            extend(turn, "signature", text_or_empty(item.get("encrypted_content")))
            self.lone_reasoning = id
            self.is_self_contained = bool(item.get("encrypted_content"))
        elif self.is_run_by_provider(item):
            self.turn(id, at)
        elif kind in tools.CALL_KINDS:
            self.call(tools.read_call(tools.CALL_KINDS[kind], item, at), id)
        elif kind in tools.RESULT_TYPES:
            self.result(kind, item, id, at)
        elif kind == "item_reference":
            self.reference(id, at)
        elif kind == "compaction":
            self.compaction(item, id, at)
        elif kind.endswith("_call"):  # The rules differ for the calls and outputs of other tools.
            self.turn(id, at)
        elif kind.endswith("_output"):
            self.add_message(Message("tool", text_or_empty(item.get("output")), position=(at, 0)))
        else:
            self.lone_reasoning = ""

    def is_run_by_provider(self, item: Json) -> bool:
        call_id = text_or_empty(item.get("call_id"))
        if tools.is_run_by_provider(item):
            self.run_by_provider.add(call_id)
            return True
        return bool(call_id) and call_id in self.run_by_provider

    def message(self, kind: str, item: Json, id: str, at: int) -> None:
        """A message from another agent is to its reader what a user's is."""
        role = "user"
        if kind == "message":
            role = _ROLES[one_of(item.get("role"), _ROLES, "input", at, "role")]
        if role == "assistant":
            # The provider pairs the items that it stored by their ids.
            if not id and (self.conversation.options.store or not self.is_self_contained):
                self.end_turn()
            turn = self.turn(id, at)
            add_text(turn, content(item.get("content"), "input", at, "content")[0])
            turn.item_ids = (*turn.item_ids, id)
            return
        message = Message(role, "", position=(at, 0))
        read_content(message, item.get("content"), "input", at, "content")
        for part in objects(item.get("content")) if kind == "agent_message" else ():
            if "encrypted_content" in part:  # It is what the script had the other agent send.
                add_text(message, text_or_empty(part["encrypted_content"]))
        self.add_message(message)

    def result(self, kind: str, item: Json, id: str, at: int) -> None:
        text, attachments = tools.read_result(item, at)
        call_id = item.get("call_id", id if kind == "local_shell_call_output" else None)
        if call_id is None and item.get("name"):
            self.conversation.open_calls = None  # It may answer any call of that name, or none.
        else:
            self.conversation.ids.append(need(call_id, str, "input", at, "call_id"))
        self.add_message(Message("tool", text, (), call_id, "", attachments, (at, 0)))

    def reference(self, id: str, at: int) -> None:
        """An item that the provider stored. Its id says what kind it is, but not what it held."""
        if call_id := ids.call_id_in(id, self.answered):
            self.call(ToolCall(call_id, REFERENCE, "", (at, 0)), id)
        elif id.startswith("msg_"):
            turn = self.turn(id, at)
            turn.item_ids = (*turn.item_ids, id)
            turn.is_reference = True
        elif id.startswith("rs_"):
            self.turn(id, at)
            self.lone_reasoning = id
        else:
            self.conversation.open_calls = None
            self.lone_reasoning = ""

    def compaction(self, item: Json, id: str, at: int) -> None:
        """It stands for the turns that it replaced, and is shown as a user's attachment."""
        conversation = self.conversation
        encrypted = text_or_empty(item.get("encrypted_content"))
        turns = ids.turns_in(encrypted)
        if turns is not None:
            conversation.earlier_turns += max(0, turns - conversation.turn)
        message = Message("user", "", attachments=[attachment("compaction", {"": encrypted})])
        message.item_ids = (encrypted.removeprefix(ENCRYPTED),)
        message.is_reference = True
        conversation.ids.append(encrypted)
        self.add_message(message)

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

    def refuse(self, code: str, words: str) -> None:
        self.conversation.refusals.append(Refusal(code, words, "input"))
