"""The WebSocket mode of OpenAI Responses.

A message is a request body with the type ``response.create``, and each event of its answer is a
frame. The provider remembers the responses of one connection even with ``store: false``, and
clients rely on that to send only what is new. So this is the one place that holds a history.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from llmstub.core import fastjson, jsontext, limits
from llmstub.dialects.base import SocketCall, SocketSession
from llmstub.dialects.shapes import Json, objects, text_or_empty

_RESPONSES_KEPT = 256
# A client that sends its whole history each time would otherwise have 256 copies of it kept.
_INPUT_BYTES_KEPT = 32 * limits.MB
_LAST_EVENTS = (
    *("response.completed", "response.incomplete", "response.failed"),
    *("response.steer.failed", "error"),
)


class _Kept(NamedTuple):
    items: list[Any]
    """All of them, up to the end of the response's output."""
    input_size: int
    stream_id: str


class ResponsesSession(SocketSession):
    def __init__(self) -> None:
        self._responses: dict[str, _Kept] = {}

    def remember(
        self, response_id: str, items: list[Any], input_size: int, stream_id: str = ""
    ) -> None:
        kept = self._responses
        kept.pop(response_id, None)  # An id that is issued again counts as the newest.
        kept[response_id] = _Kept(items, input_size, stream_id)
        while len(kept) > _RESPONSES_KEPT or self._input_size() - input_size > _INPUT_BYTES_KEPT:
            del kept[next(iter(kept))]

    def _input_size(self) -> int:
        return sum(response.input_size for response in self._responses.values())

    def evict(self, response_id: str, stream_id: str) -> None:
        """A call that fails takes the response before it along, unless that is another lane's."""
        if response_id in self._responses and self._responses[response_id].stream_id == stream_id:
            del self._responses[response_id]

    def held_history(self, body: Any) -> list[Any] | None:
        previous = body.get("previous_response_id") if type(body) is dict else None
        response = self._responses.get(text_or_empty(previous))
        return response.items if response else None

    def begin(self, body: Any) -> SocketCall:
        return _ResponsesCall(self, body if type(body) is dict else {})


class _ResponsesCall(SocketCall):
    def __init__(self, session: ResponsesSession, body: Json) -> None:
        self.lane = self._stream_id = text_or_empty(body.get("stream_id"))
        self._previous_id = text_or_empty(body.get("previous_response_id"))
        if body.get("type") == "response.steer":
            # It neither waits for the response that it names, nor goes on from it.
            self.lane, self._previous_id = "\0steer", ""
        self._session = session
        items = body.get("input")
        if type(items) is str:
            items = [{"role": "user", "content": items}]
        self._input_size = len(fastjson.dumps(items))
        held = session.held_history(body)
        is_whole = held is not None or not body.get("previous_response_id")
        self._items = [*(held or ()), *objects(items)] if is_whole else None

    def frame(self, chunk: bytes) -> bytes:
        event = jsontext.loads_or(chunk)
        if type(event) is not dict:
            return chunk
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete"):
            self._remember(event.get("response"))
        elif kind in ("response.failed", "error"):
            self._session.evict(self._previous_id, self._stream_id)
        if kind in _LAST_EVENTS:
            self.has_ended = True
        if kind == "error":
            event.setdefault("status", 500)  # Clients pass over an error that has no status.
        if self._stream_id:
            event["stream_id"] = self._stream_id
        return fastjson.dumps(event)

    def _remember(self, response: Any) -> None:
        if self._items is None or type(response) is not dict:
            return
        output = objects(response.get("output"))
        response_id = text_or_empty(response.get("id"))
        self._session.remember(response_id, self._items + output, self._input_size, self._stream_id)

    def error_frame(self, status: int, headers: Mapping[str, str], body: bytes) -> bytes:
        parsed = jsontext.loads_or(body)
        error = parsed.get("error") if type(parsed) is dict else None
        if type(error) is not dict:
            message = body.decode(errors="replace")
            error = {"message": message, "type": "server_error", "param": None, "code": None}
        event: Json = {"type": "error", "status": status, "error": error}
        if retry := {name: value for name, value in headers.items() if name.startswith("retry-")}:
            event["headers"] = retry
        return self.frame(fastjson.dumps(event))
