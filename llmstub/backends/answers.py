"""What the body of an MCP or GraphQL answer says of the request. No I/O."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from llmstub.core import jsontext, limits, unpack
from llmstub.dialects.framing import ServerSentEvents
from llmstub.server.operations import Operation, dig

_LARGEST = limits.BODY_MB * limits.MB
_END_OF_EVENT = re.compile(rb"\n\r?\n")


class Answer:
    """It takes the body in chunks, until it has the results of ``operations``."""

    def __init__(self, operations: Sequence[Operation], headers: Mapping[str, str]) -> None:
        self.is_stream = headers.get("content-type", "").lower().startswith("text/event-stream")
        self.is_over = False
        self.results: list[Any] = []
        self.questions: dict[str, str] = {}
        """The method of each request of an MCP server's own that is still open, by its id."""
        self._operations = operations
        self._is_mcp = operations[0].protocol == "mcp"
        self._ids = [each.message.get("id") for each in operations]
        self._unread = bytearray()
        encoding = headers.get("content-encoding", "").strip().lower()
        is_packed = encoding in unpack.ENCODINGS
        self._unpacker = unpack.Unpacker(encoding, _LARGEST) if is_packed else None

    def add(self, chunk: bytes) -> None:
        """An empty chunk is the end."""
        seen = max(0, len(self._unread) - 2)
        try:
            self._unread += self._unpacker.add(chunk) if self._unpacker else chunk
        except (unpack.Damaged, unpack.TooLarge):
            self.is_over = True
        texts = []
        if not chunk:
            rest = bytes(self._unread)
            texts = ServerSentEvents().split_rest(rest, True) if self.is_stream else [rest]
        elif self.is_stream and _END_OF_EVENT.search(self._unread, seen):
            texts, rest = ServerSentEvents().split(bytes(self._unread))
            self._unread = bytearray(rest)
        for value in map(jsontext.loads_or, texts):
            for message in value if isinstance(value, list) else [value]:
                self._take(message)
        has_all = len(self.results) >= len(self._operations)
        self.is_over |= has_all or not chunk or len(self._unread) > _LARGEST

    def _take(self, message: Any) -> None:
        if not isinstance(message, dict):
            return
        if "method" in message and "id" in message:
            self.questions[repr(message["id"])] = message["method"]
        # An error has no id if the server could not read the request.
        elif "method" not in message and message.get("id") in (*self._ids, None):
            self.results.append(message)

    @property
    def is_refusal(self) -> bool:
        """What got no result may have happened, unless it still waited for the user's word."""
        if not self.results:
            return "elicitation/create" in self.questions.values()
        refuses = _mcp_refuses if self._is_mcp else _graphql_refuses
        return len(self.results) >= len(self._operations) and all(map(refuses, self.results))

    def tools(self) -> dict[str, bool]:
        """Whether each tool that it lists is read-only."""
        lists = (dig(result, "result", "tools") for result in self.results)
        return {
            str(dig(tool, "name")): dig(tool, "annotations", "readOnlyHint") is True
            for tools in lists
            if isinstance(tools, list)
            for tool in tools
        }


def _mcp_refuses(response: dict[str, Any]) -> bool:
    """After ``input_required``, the client makes the same call again with that input."""
    is_put_off = dig(response, "result", "resultType") == "input_required"
    return bool(response.get("error") or dig(response, "result", "isError") or is_put_off)


def _graphql_refuses(response: dict[str, Any]) -> bool:
    """Only a request that was never executed has no ``data``, not even null."""
    is_unknown = "PersistedQueryNotFound" in str(response.get("errors"))
    return is_unknown or ("errors" in response and "data" not in response)
