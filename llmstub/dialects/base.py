"""What a dialect must do. docs/contributing.md walks through adding one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import STAMP_LENGTH, Answer, Failure
from llmstub.core.conversation import Conversation, Message, ToolCall
from llmstub.core.errors import BadRequest
from llmstub.dialects.framing import Event, Framing, ServerSentEvents
from llmstub.dialects.readback import Readback
from llmstub.dialects.rules import Rules
from llmstub.dialects.shapes import Json as Json
from llmstub.dialects.shapes import objects

MODEL = "qa-stub"

# A message on a WebSocket is a request with this method.
SOCKET_METHOD = "WS"
_STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Target(NamedTuple):
    """What a parser may know about a request besides its body."""

    path: str
    query: str = ""
    lone_surrogate_at: int | None = None
    method: str = "POST"
    held: list[Any] | None = None
    """The history that a WebSocket holds for it."""

    @property
    def google_model(self) -> str:
        """The model in a path that ends in ``/MODEL:method``."""
        return self.path.rpartition(":")[0].rpartition("/")[2] or MODEL


class SocketCall(ABC):
    """One call on a WebSocket. It makes frames of the answer that HTTP would carry."""

    lane = ""
    """The calls of one lane are answered in order, and other lanes run meanwhile."""
    has_ended = False
    """The client has been sent a frame that ends the call."""

    @abstractmethod
    def frame(self, chunk: bytes) -> bytes: ...

    @abstractmethod
    def error_frame(self, status: int, headers: Mapping[str, str], body: bytes) -> bytes: ...


class SocketSession(ABC):
    """What a provider remembers of one WebSocket. A body may be any JSON value, or None."""

    @abstractmethod
    def held_history(self, body: Any) -> list[Any] | None: ...

    @abstractmethod
    def begin(self, body: Any) -> SocketCall: ...

    def frames_of(self, body: Any, status: int, headers: Mapping[str, str], error: bytes) -> bytes:
        """An error as it will be sent. A new session frames it, so that this one is unchanged."""
        call = type(self)().begin(body)
        if status != 200:
            return call.error_frame(status, headers, error)
        return b"\n".join(map(call.frame, error.split(b"\n")))


class Route(NamedTuple):
    ending: str
    """A ``*`` in it stands for an id."""
    dialect: "Dialect"
    parse: Callable[[Target, Json], Conversation]
    respond: Callable[[Conversation], Json] | None = None
    """For a route that spends no step, this gives its answer. A long array may be an iterator."""
    respond_to_rule: Callable[[Conversation, str], Json] | None = None
    """It is given if a rule's ``reply`` means something on such a route."""
    open_socket: Callable[[], SocketSession] | None = None
    """It is given if the route also takes a WebSocket."""
    read_history: Callable[[Json, Conversation], None] | None = None
    """The part of ``parse`` that adds the messages and their ids, if the rest needs none."""
    read_message: Callable[[Any, int, list[str]], Message] | None = None
    """If the history is only ``messages``, each read by itself, this reads one and adds its ids."""

    @property
    def has_id(self) -> bool:
        """Whether it acts on an earlier answer, and so needs no body."""
        return "*" in self.ending

    def read(self, target: Target, body: Any) -> Conversation:
        if type(body) is not dict:
            raise BadRequest(f"The request body must be an object, not {jsontext.kind_of(body)}.")
        return self.parse(target, body)


class Stored(NamedTuple):
    """An earlier answer, as the log has it."""

    answer: Answer
    stamp: str
    conversation: Conversation
    has_failed: bool = False
    is_cancelled: bool = False


class ErrorRow(NamedTuple):
    status: int
    type: str
    message: str
    """A template over the Failure's fields."""
    code: str | None = None


class Dialect(ABC):
    rules: Rules
    readback: Readback
    errors: Mapping[str, ErrorRow]
    """A row for each error kind but ``bad_gateway``, which is a proxy's and not the provider's."""
    error_types: Mapping[int, str] = {}
    """By status, the type of an error that has no row. Without it, the status's first row tells."""
    error_indent: int | None = 2
    """Error bodies are laid out as the provider's are, because litellm matches them as text."""
    request_id_header = "x-request-id"
    content_keys: Collection[str]
    """The keys of a request that hold messages and tools."""
    history_keys: Collection[str] = ("messages", "system")
    """The keys that change from call to call. The others are its setup, which is read once."""
    delivery_keys: Collection[str] = ("stream", "stream_options", "stream_id", "type", "generate")
    """The keys that say how the answer is to come. A retry may change those."""
    own_quirks: Collection[str] = ("whole_tool_calls", "text_after_tools")
    """The quirks that it renders, beyond those of its framing."""
    own_finish_reasons: Collection[str] = ()
    """Of ``pause_turn`` and ``malformed_function_call``, those that it has."""

    # Requests

    @abstractmethod
    def routes(self) -> list[Route]:
        """Its POST routes. The first is the one that generates."""

    def for_model(self, name: str) -> "Dialect":
        """The dialect of a model's maker, if that serves this API with rules of its own."""
        return self

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        """Whether a request for no POST route, such as for the model list, comes from its SDK."""
        return False

    def get(self, path: str) -> Json | str | None:
        """The answer to a GET, as JSON or plain text, or None if there is no such route."""
        _, found, name = f"{path.rstrip('/')}/".partition("/models/")
        if not found:
            return None
        return self.model(name.rstrip("/")) if name else self.models()

    def stamp_fetched(self, path: str) -> str | None:
        """If a GET asks for an earlier answer, its stamp. That of a foreign id is empty."""
        return None

    def fetch(self, path: str, query: str, stored: Stored | None) -> Json | list[Event] | Failure:
        """The answer to such a GET."""
        raise NotImplementedError

    def model(self, name: str) -> Json | None:
        return None

    def models(self) -> Json | None:
        return None

    def parameters_in(self, body: Json) -> Json:
        """All of a request but its messages and tools."""
        return {key: value for key, value in body.items() if key not in self.content_keys}

    def tools_in(self, body: Json) -> list[Json]:
        """The tools as they were sent, but for cache marks."""
        tools = objects(body.get("tools"))
        return [{key: tool[key] for key in tool if key != "cache_control"} for tool in tools]

    def tools_in_prompt(self, body: Json) -> list[Json]:
        """The tools as the model is shown them. A deferred one is not, until a search finds it."""
        return [tool for tool in self.tools_in(body) if not tool.get("defer_loading")]

    # Answers

    @abstractmethod
    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json: ...

    @abstractmethod
    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]: ...

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        return ServerSentEvents(quirks)

    def usage_headers(self, answer: Answer) -> dict[str, str]:
        """Headers that tell the usage of an answer which is not streamed."""
        return {}

    def count_pieces(self, answer: Answer, conversation: Conversation) -> int:
        events = self.stream(answer, "0" * STAMP_LENGTH, conversation)
        return sum(event.is_piece for event in events)

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterable[str]:
        """A sentence for each part of the answer that this wire format has no room for."""
        return ()

    # Errors

    @abstractmethod
    def envelope(self, row: ErrorRow, failure: Failure) -> Json: ...

    def error_type(self, status: int) -> str:
        """That of this status, or else of a 500 or a 400."""
        rows = reversed(list(self.errors.values()))
        types = self.error_types or {row.status: row.type for row in rows}
        return types.get(status, types[500 if status >= 500 else 400])

    def error(self, failure: Failure) -> tuple[int, Json]:
        row = self.errors.get(failure.kind or "")
        if row is None and failure.message is None and failure.status != 400:
            row = next((row for row in self.errors.values() if row.status == failure.status), None)
        if row:
            row = row._replace(message=row.message.format(**failure._asdict()))
        else:
            message = failure.message or _STATUS_PHRASES.get(failure.status, "Error")
            row = ErrorRow(failure.status, self.error_type(failure.status), message, failure.code)
        return row.status, self.envelope(row, failure)

    def error_headers(self, status: int) -> dict[str, str]:
        """Headers by which its clients tell one error from another."""
        return {}

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        """What ends a stream after ``sent`` events, of which ``first`` was to be the first."""
        return [Event(self.error(failure)[1])]

    def retry_headers(self, seconds: float) -> dict[str, str]:
        return {"retry-after": str(math.ceil(seconds)), "retry-after-ms": f"{seconds * 1000:.12g}"}


def counting_tokens(key: str, **more: str) -> Callable[[Conversation], Json]:
    """What a route that counts tokens responds with."""
    return lambda conversation: {**more, key: conversation.estimate_tokens()}


def object_arguments(call: ToolCall) -> Json:
    args = call.args
    return args if type(args) is dict else {}


def unsendable_arguments(answer: Answer) -> Iterator[str]:
    for call in answer.calls:
        if type(call.args) is not dict:
            yield f"the arguments of {call.name} must be a JSON object here, so {{}} was sent"
