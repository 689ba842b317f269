"""What a dialect must do. docs/contributing.md walks through adding one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Failure
from llmstub.core.checks import Rules
from llmstub.core.conversation import Conversation, ToolCall
from llmstub.core.errors import BadRequest

MODEL = "qa-stub"
KEY = "llmstub-key"

Json = dict[str, Any]


@dataclass(slots=True)
class Target:
    """What a parser may know about a request besides its body."""

    path: str
    query: str = ""
    lone_surrogate_at: int | None = None


class Event(NamedTuple):
    data: Json | bytes
    name: str = ""
    is_piece: bool = False
    """One delta of text, reasoning or arguments: what ``after`` and ``tps`` count."""


class Route(NamedTuple):
    ending: str
    dialect: Dialect
    parse: Callable[[Target, Json], Conversation]
    respond: Callable[[Conversation], Json] | None = None
    """For a route that spends no step, its whole answer."""

    def read(self, target: Target, body: Any) -> Conversation:
        if type(body) is not dict:
            raise BadRequest(f"The request body must be an object, not {jsontext.kind_of(body)}.")
        return self.parse(target, body)


class ErrorRow(NamedTuple):
    status: int
    type: str
    message: str
    """A template over the Failure's fields."""
    code: str | None = None


class Dialect(ABC):
    rules: Rules
    errors: Mapping[str, ErrorRow]
    """A row for each error kind but ``bad_gateway``, which is a proxy's and not the provider's."""
    error_indent: int | None = 2
    """Error bodies are laid out as the provider's are, because litellm matches them as text."""
    request_id_header = "x-request-id"
    content_keys: Collection[str]
    """The keys of a request that hold messages and tools. A diff calls the rest parameters."""
    own_quirks: Collection[str] = ()
    """The quirks it renders, beyond those that only change how bytes are framed."""

    variables: Mapping[str, str | None] = {}
    """The environment that points its clients at ``{url}``, with keys that work nowhere else."""

    # Requests

    @abstractmethod
    def routes(self) -> list[Route]: ...

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        """Whether a request for no route, such as the model list, comes from its SDK."""
        return False

    # Answers

    @abstractmethod
    def render(self, answer: Answer, conversation: Conversation) -> Json: ...

    @abstractmethod
    def stream(self, answer: Answer, conversation: Conversation) -> Iterator[Event]: ...

    def count_pieces(self, answer: Answer, conversation: Conversation) -> int:
        return sum(event.is_piece for event in self.stream(answer, conversation))

    def streams_events(self, conversation: Conversation) -> bool:
        """False where a stream is a JSON array rather than server-sent events."""
        return True

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        """A sentence for each part of the answer that this wire format has no room for."""
        return iter(())

    @abstractmethod
    def model(self, name: str) -> Json: ...

    @abstractmethod
    def models(self) -> Json: ...

    # Errors

    @abstractmethod
    def envelope(self, row: ErrorRow, failure: Failure) -> Json: ...

    @abstractmethod
    def error_type(self, status: int) -> str: ...

    def error(self, failure: Failure) -> tuple[int, Json]:
        row = self.errors.get(failure.kind or "")
        if row is None and failure.message is None and failure.status != 400:
            row = next((r for r in self.errors.values() if r.status == failure.status), None)
        if row:
            row = row._replace(message=row.message.format(**failure._asdict()))
        else:
            message = failure.message or _PHRASES.get(failure.status, "Error")
            row = ErrorRow(failure.status, self.error_type(failure.status), message, failure.code)
        return row.status, self.envelope(row, failure)

    def stream_error(self, failure: Failure, sent: Sequence[Event]) -> list[Event]:
        return [Event(self.error(failure)[1])]

    def retry_headers(self, seconds: float) -> dict[str, str]:
        return {"retry-after": str(-int(-seconds // 1)), "retry-after-ms": f"{seconds * 1000:.12g}"}

    # Reading answers back, for `record` and `import`

    @abstractmethod
    def read_answer(self, body: Json) -> Answer: ...

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json:
        """The plain body that a stream, whole or not, adds up to."""

    @abstractmethod
    def ends_stream(self, data: Json | bytes) -> bool: ...

    def error_in(self, data: Json) -> Json | None:
        """The error in a body or event that came with status 200."""
        return data["error"] if type(data.get("error")) is dict else None

    @abstractmethod
    def saved_request(self, saved: Json | list[Any]) -> Json | None:
        """A saved request body or message list as a request body, if it is in this dialect."""


_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def object_arguments(call: ToolCall) -> Json:
    args = call.args
    return args if type(args) is dict else {}


def unsendable_arguments(answer: Answer) -> Iterator[str]:
    for call in answer.calls:
        if type(call.args) is not dict:
            yield f"the arguments of {call.name} must be a JSON object here, so {{}} was sent"
