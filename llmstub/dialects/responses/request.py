"""Reading a request to OpenAI Responses."""

from collections.abc import Sequence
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
from llmstub.dialects.base import MODEL, SOCKET_METHOD, Target
from llmstub.dialects.responses import ids, tools
from llmstub.dialects.shapes import (
    Json,
    attachment,
    content,
    need,
    object_or_empty,
    objects,
    one_of,
    optional,
    optional_list,
    read_content,
    text_or_empty,
    wrong,
)

NOT_FOUND = "Response with id '{}' not found."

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
    is_background: bool = False
    logprobs: int | None = None
    """If they are wanted, how many alternatives each token is to have."""
    unhonoured: Sequence[str] = ()
    steer: Json | None = None
    """For a message that steers a response, what it asks."""


def parse(target: Target, body: Json) -> Conversation:
    if target.method == SOCKET_METHOD and body.get("type") == "response.steer":
        return _parse_steer(body)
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
    if object_or_empty(body.get("prompt_cache_options")).get("prewarm") is True:
        conversation.errand = "warm_up"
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


def _parse_steer(body: Json) -> Conversation:
    previous_id = need(body.get("previous_response_id"), str, "previous_response_id")
    if type(body.get("input")) not in (str, list):
        raise wrong(body.get("input"), "a string or an array", "input")
    echo = Echo(
        is_on_socket=True, steer={"previous_response_id": previous_id, "input": body["input"]}
    )
    return Conversation(MODEL, stream=True, options=echo, partial=True, errand="steer")


def parse_cancel(target: Target, body: Json) -> Conversation:
    response_id = target.path.rstrip("/").split("/")[-2]
    if not ids.stamp_in(response_id):
        raise BadRequest(NOT_FOUND.format(response_id[:200]), status=404)
    return Conversation(MODEL, options=_echo({"background": True}, []), previous_id=response_id)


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
            f"The message's type is {kind!r}; llmstub reads 'response.create'.",
            "type",
        )
    conversation.stream = True
    conversation.options = conversation.options._replace(is_on_socket=True, is_background=False)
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
    wants_logprobs = "message.output_text.logprobs" in optional_list(body.get("include"), "include")
    return Echo(
        optional(body.get("store"), True, "store"),
        settings,
        openai.obfuscation(body),
        is_background=body.get("background") is True,
        logprobs=openai.alternatives_wanted(body) if wants_logprobs else None,
        unhonoured=openai.unhonoured(body, "moderation"),
    )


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


# The input, where one assistant turn is several items

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}


def answered_calls(items: Any) -> list[str]:
    """The call ids of those results whose calls are not among the items."""
    called, answered = set(), []
    for item in objects(items):
        kind, call_id = text_or_empty(item.get("type")), item.get("call_id")
        if type(call_id) is not str:
            continue
        if kind in tools.CALL_KINDS:
            called.add(call_id)
        elif kind in tools.RESULT_TYPES:
            answered.append(call_id)
    return [call_id for call_id in answered if call_id not in called]


class ItemReader:
    """Adds the items of an input to a conversation, and their tools to ``offered``."""

    def __init__(self, conversation: Conversation, offered: list[Tool]) -> None:
        self._conversation = conversation
        self._offered = offered
        self._seen: set[str] = set()
        self._lone_reasoning = ""
        self._is_self_contained = False
        """The latest reasoning item came with its encrypted content."""
        self._run_by_provider: set[str] = set()
        self._answered: dict[str, str] = {}

    def read(self, held: list[Any], items: list[Any]) -> None:
        self._answered = ids.by_digest(answered_calls([*held, *items]))
        for at, item in (*enumerate(held), *enumerate(items)):
            item_id = optional(need(item, dict, "input", at).get("id"), "", "input", at, "id")
            usual = "item_reference" if item_id and "role" not in item else "message"
            kind = optional(item.get("type"), usual, "input", at, "type")
            # A local shell's result has its call's id for an id.
            if item_id in self._seen and kind != "local_shell_call_output":
                self._refuse(
                    "id_duplicated",
                    f"Duplicate item found with id {item_id}. Remove duplicate items from your "
                    "input and try again.",
                )
            elif item_id:
                self._seen.add(item_id)
            self._add(kind, item, item_id, at)
        self._end_turn()
        if items and items[-1].get("type") == "compaction_trigger":
            self._conversation.errand = "compaction"

    def _add(self, kind: str, item: Json, item_id: str, at: int) -> None:
        if kind in ("additional_tools", "tool_search_output"):
            self._offered += tools.read_tools(item.get("tools"), "input", at, "tools")
        if kind in ("message", "agent_message"):
            self._add_message_item(kind, item, item_id, at)
        elif kind == "reasoning":
            parts = objects(item.get("summary")) or objects(item.get("content"))
            turn = self._turn(item_id, at)
            for text in filter(None, (text_or_empty(part.get("text")) for part in parts)):
                extend(turn, "reasoning", f"\n{text}" if turn.reasoning else text)
            extend(turn, "signature", text_or_empty(item.get("encrypted_content")))
            self._lone_reasoning = item_id
            self._is_self_contained = bool(item.get("encrypted_content"))
        elif self._is_run_by_provider(item):
            self._turn(item_id, at)
        elif kind in tools.CALL_KINDS:
            self._add_call(tools.read_call(tools.CALL_KINDS[kind], item, at), item_id)
        elif kind in tools.RESULT_TYPES:
            self._add_result(kind, item, item_id, at)
        elif kind == "item_reference":
            self._add_reference(item_id, at)
        elif kind == "compaction":
            self._add_compaction(item)
        elif kind.endswith("_call"):  # The rules differ for the calls and outputs of other tools.
            self._turn(item_id, at)
        elif kind.endswith("_output"):
            self._add_message(Message("tool", text_or_empty(item.get("output")), position=(at, 0)))
        else:
            self._lone_reasoning = ""

    def _is_run_by_provider(self, item: Json) -> bool:
        call_id = text_or_empty(item.get("call_id"))
        if tools.is_run_by_provider(item):
            self._run_by_provider.add(call_id)
            return True
        return bool(call_id) and call_id in self._run_by_provider

    def _add_message_item(self, kind: str, item: Json, item_id: str, at: int) -> None:
        """A message from another agent is to its reader what a user's is."""
        role = "user"
        if kind == "message":
            role = _ROLES[one_of(item.get("role"), _ROLES, "input", at, "role")]
        if role == "assistant":
            # The provider pairs the items that it stored by their ids.
            if not item_id and (self._conversation.options.store or not self._is_self_contained):
                self._end_turn(is_disputed=True)
            turn = self._turn(item_id, at)
            add_text(turn, content(item.get("content"), "input", at, "content")[0])
            turn.item_ids = (*turn.item_ids, item_id)
            return
        message = Message(role, "", position=(at, 0))
        read_content(message, item.get("content"), "input", at, "content")
        if kind == "agent_message":
            for part in objects(item.get("content")):
                # The encrypted content is what the script had the other agent send.
                if "encrypted_content" in part:
                    add_text(message, text_or_empty(part["encrypted_content"]))
        self._add_message(message)

    def _add_result(self, kind: str, item: Json, item_id: str, at: int) -> None:
        text, attachments = tools.read_result(item, at)
        call_id = item.get("call_id", item_id if kind == "local_shell_call_output" else None)
        if call_id is None and item.get("name"):
            self._conversation.open_calls = None  # It may answer any call of that name, or none.
        else:
            self._conversation.ids.append(need(call_id, str, "input", at, "call_id"))
        self._add_message(Message("tool", text, (), call_id, "", attachments, (at, 0)))

    def _add_reference(self, item_id: str, at: int) -> None:
        """An item that the provider stored. Its id says what kind it is, but not what it held."""
        if call_id := ids.call_id_in(item_id, self._answered):
            self._add_call(ToolCall(call_id, REFERENCE, "", (at, 0)), item_id)
        elif item_id.startswith("msg_"):
            turn = self._turn(item_id, at)
            turn.item_ids = (*turn.item_ids, item_id)
            turn.is_reference = True
        elif item_id.startswith("rs_"):
            self._turn(item_id, at)
            self._lone_reasoning = item_id
        else:
            self._conversation.open_calls = None
            self._lone_reasoning = ""

    def _add_compaction(self, item: Json) -> None:
        """It stands for the turns that it replaced, and is shown as a user's attachment."""
        conversation = self._conversation
        encrypted = text_or_empty(item.get("encrypted_content"))
        turns = ids.turns_in(encrypted)
        if turns is not None:
            conversation.earlier_turns += max(0, turns - conversation.turn)
        message = Message("user", "", attachments=[attachment("compaction", {"": encrypted})])
        message.item_ids = (encrypted.removeprefix(ids.ENCRYPTED),)
        message.is_reference = True
        conversation.ids.append(encrypted)
        self._add_message(message)

    def _add_call(self, call: ToolCall, item_id: str) -> None:
        add_call(self._turn(item_id, call.position[0]), call)
        self._conversation.ids.append(call.id)

    def _turn(self, item_id: str, at: int) -> Message:
        """The assistant message that this item is part of."""
        messages = self._conversation.messages
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant", "", position=(at, 0)))
        if item_id:
            self._conversation.ids.append(item_id)
        self._lone_reasoning = ""
        return messages[-1]

    def _add_message(self, message: Message) -> None:
        self._end_turn()
        self._conversation.messages.append(message)

    def _end_turn(self, is_disputed: bool = False) -> None:
        if self._lone_reasoning:
            self._refuse(
                "reasoning_orphaned",
                f"Item '{self._lone_reasoning}' of type 'reasoning' was provided without its "
                "required following item.",
                is_disputed,
            )
        self._lone_reasoning = ""

    def _refuse(self, code: str, words: str, is_disputed: bool = False) -> None:
        self._conversation.refusals.append(Refusal(code, words, "input", is_disputed=is_disputed))
