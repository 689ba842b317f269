"""What a dialect must do for ``record`` and ``import``: read its provider's answers back."""

from abc import ABC, abstractmethod
from typing import Any

from llmstub.core.answer import Answer
from llmstub.dialects.framing import Framing, ServerSentEvents
from llmstub.dialects.shapes import Json


class Readback(ABC):
    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        """The framing of a provider's answer that begins so, or None if it is not a stream."""
        return ServerSentEvents() if "event-stream" in content_type else None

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
