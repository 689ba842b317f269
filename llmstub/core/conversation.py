"""What an agent sent, in words that belong to no provider."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from llmstub.core import jsontext

# A predefined tool is called like a function, but its schema is the provider's. A hosted tool is
# one that only the provider can run.
ToolKind = Literal[
    "function",
    "custom",
    "shell",
    "local_shell",
    "apply_patch",
    "tool_search",
    "predefined",
    "hosted",
]

# A call that the request refers to by its id, and does not hold, has this name.
REFERENCE = "item_reference"


@dataclass(slots=True)
class ToolCall:
    """A call to a tool, in an answer or in the history that an agent sent back."""

    id: str
    name: str
    arguments: str
    """The arguments as text, which need not be valid JSON."""
    position: tuple[int, int] = field(default=(0, 0), repr=False, compare=False)
    """Where the request has it: the index of the item, and of the part in that item."""
    kind: ToolKind = "function"
    namespace: str = ""

    @property
    def args(self) -> Any:
        """The arguments parsed, or None if they are not JSON."""
        return jsontext.loads_or(self.arguments)


class Attachment(str):
    """A part that is not text, as its type and a digest of it."""

    image_url: str = ""
    """For an image that the request holds, a ``data:`` URL of it."""


@dataclass(slots=True)
class Message:
    """One message of a request. Each tool result is a message of its own, in every dialect."""

    role: str
    """``system``, ``user``, ``assistant`` or ``tool``."""
    text: str
    """The text parts, joined by newlines."""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    reasoning: str = ""
    attachments: Sequence[str] = ()
    """For each part that is not text, its type and a digest of it."""
    position: tuple[int, int] = field(default=(0, 0), repr=False, compare=False)
    """Where the request has it: the index of the item, and of the part in that item."""
    parts: Sequence[str] = field(default=(), repr=False, compare=False)
    """The text parts, if there are several."""
    signature: str = field(default="", repr=False, compare=False)
    """What the provider sealed the reasoning with."""
    item_ids: Sequence[str] = field(default=(), repr=False, compare=False)
    """The ids of the answers whose text it holds or stands for."""
    is_reference: bool = field(default=False, repr=False, compare=False)
    """It stands for something that the provider stored, so its text is not all of it."""
    is_error: bool = field(default=False, repr=False, compare=False)
    """It is the result of a tool that failed, in a dialect that can say so."""

    @property
    def content(self) -> str:
        """Another name for ``text``."""
        return self.text


def add_call(message: Message, call: ToolCall) -> None:
    if isinstance(message.tool_calls, list):
        message.tool_calls.append(call)
    else:
        message.tool_calls = [call]


def add_text(message: Message, text: str, separator: str = "\n") -> None:
    if not message.text:
        message.text = text
        return
    if not isinstance(message.parts, list):
        message.parts = list(message.parts or [message.text])
    message.parts.append(text)
    extend(message, "text", separator + text)


def extend(message: Message, name: Literal["text", "reasoning", "signature"], more: str) -> None:
    # Only a string with no other reference grows in place. A copy would make this quadratic.
    text = getattr(message, name)
    setattr(message, name, "")
    text += more
    setattr(message, name, text)


def texts_of(message: Message) -> list[str]:
    texts = [message.reasoning, message.text]
    for call in message.tool_calls:
        texts += (call.name, call.arguments)
    return [text for text in texts if text]


@dataclass(slots=True)
class Tool:
    """A tool that a request offers."""

    name: str
    description: str = ""
    schema: Any = None
    strict: bool = False
    index: int | None = field(default=None, compare=False)
    """Its place in the request's own list of tools, if it is in that."""
    kind: ToolKind = "function"
    namespace: str = ""
    parameters: Any = None
    """The JSON Schema of its arguments, if that is known."""


class Demands(NamedTuple):
    """What a request demands of its answer."""

    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed_tools: Sequence[str] = ()
    """If there are any, no other tool may be called."""
    allows_parallel_calls: bool = True
    schema: Any = None
    """The JSON Schema of the text, if that is to be JSON."""
    max_tokens: int | None = None
    stop_sequences: Sequence[str] = ()


class Refusal(NamedTuple):
    """A request that the provider would refuse, in the provider's words."""

    code: str
    message: str
    param: str | None = None
    provider_code: str | None = None
    always: bool = False
    """It is refused without ``strict`` too, because there is nothing to answer."""
    status: int = 400
    is_disputed: bool = False
    """Some sources show the provider accepting it, so it is only ever a warning."""


@dataclass(slots=True)
class Conversation:
    model: str
    messages: list[Message] = field(default_factory=list)
    tools: Sequence[Tool] = ()
    stream: bool = False
    choices: int = 1
    options: Any = None
    """Whatever else the dialect that parsed the request needs to render an answer."""
    ids: list[str] = field(default_factory=list)
    """Every id in the history that an answer could have issued, oldest first."""
    refusals: list[Refusal] = field(default_factory=list)
    """The mistakes that the parser found. ``dialects.rules`` finds the rest."""
    partial: bool = False
    """Some of the history is held by the provider, so ``messages`` is not all of it."""
    previous_id: str = ""
    """The id of the answer that the held history ends with, if the request names one."""
    instructions: str | None = None
    """Where a provider can hold the history, the part of the system prompt that it does not."""
    earlier_turns: int = 0
    earlier_tokens: int = 0
    open_calls: Sequence[ToolCall] | None = ()
    """Calls in the held history that await a result, or None if there is no telling."""
    demands: Demands = field(default_factory=Demands)
    errand: Literal["compaction", "warm_up", "steer"] | None = None
    """What the request asks for in place of an answer. Such a call spends no step."""
    setback: Refusal | None = None
    """An error to answer with that every agent must expect, so it is no fault of the request."""

    @property
    def turn(self) -> int:
        """How many assistant turns came before this call. Consecutive messages are one turn."""
        turns = self.earlier_turns
        last_role = ""
        for message in self.messages:
            if message.role == "assistant" and last_role != "assistant":
                turns += 1
            last_role = message.role
        return turns

    def without_history(self) -> "Conversation":
        """A new conversation with the same model, tools and parameters."""
        return Conversation(
            self.model,
            tools=self.tools,
            stream=self.stream,
            choices=self.choices,
            options=self.options,
            refusals=list(self.refusals),
            demands=self.demands,
        )

    def offers(self, name: str) -> bool:
        return bool(self.tools_named(name))

    def tools_named(self, name: str) -> list[Tool]:
        """Those that are offered as NAME or NAMESPACE.NAME, with any in no namespace first."""
        named = [
            tool
            for tool in self.tools
            if tool.name == name or (tool.namespace and f"{tool.namespace}.{tool.name}" == name)
        ]
        return sorted(named, key=lambda tool: bool(tool.namespace)) if len(named) > 1 else named

    def latest(self) -> list[Message]:
        """The messages after the last assistant turn."""
        for index in range(len(self.messages), 0, -1):
            if self.messages[index - 1].role == "assistant":
                return self.messages[index:]
        return self.messages

    def estimate_tokens(self) -> int:
        size = sum(len(text) for message in self.messages for text in texts_of(message))
        for tool in self.tools:
            size += len(tool.name) + len(tool.description) + len(jsontext.dumps(tool.schema))
        return estimate_tokens(size) + 3 * len(self.messages) + self.earlier_tokens


def estimate_tokens(characters: int) -> int:
    return (characters + 3) // 4


def as_kind(call: ToolCall, kind: ToolKind) -> str:
    """The call's arguments in the form that a tool of that kind takes."""
    if kind not in ("custom", "shell", "local_shell"):
        return call.arguments
    args = call.args
    if kind == "local_shell":
        if type(args) is not dict:
            return call.arguments
        # The dialect adds these to a call, and takes them out of one that comes back.
        usual: list[tuple[str, Any]] = [("type", "exec"), ("env", {})]
        return jsontext.dumps(dict(item for item in args.items() if item not in usual))
    if kind == "custom":
        if args == {}:
            return ""
        is_wrapped = type(args) is dict and list(args) == ["input"] and type(args["input"]) is str
        return str(args["input"]) if is_wrapped else call.arguments
    if type(args) is not dict:
        return jsontext.dumps({"commands": [call.arguments]})
    if type(args.get("command")) is str and "commands" not in args:
        commands: dict[str, Any] = {"commands": [args.pop("command")]}
        return jsontext.dumps(commands | args)
    return call.arguments


def full_name(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name
