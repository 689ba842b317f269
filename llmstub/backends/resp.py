"""Reading RESP, versions 2 and 3, in pieces of any size. Only the start of a long value is kept."""

from collections.abc import Iterator
from dataclasses import dataclass, field

_LONGEST_TEXT = 512
_MOST_ITEMS = 4096
_BULKS = (b"$", b"=", b"!")
# How many values follow for each that is counted.
_AGGREGATES = {b"*": 1, b"~": 1, b">": 1, b"%": 2, b"|": 2}


@dataclass(slots=True)
class Value:
    kind: bytes
    """Its first byte. Every null has that of RESP3."""
    text: bytes = b""
    items: list["Value"] = field(default_factory=list)
    left: int = 0
    """How many of its bytes or items are still to come."""

    @property
    def is_null(self) -> bool:
        return self.kind == b"_"

    @property
    def is_error(self) -> bool:
        return self.kind in (b"-", b"!")

    @property
    def is_empty(self) -> bool:
        return self.is_null or (self.kind in _AGGREGATES and not self.items)


def encode(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


class Reader:
    """In requests, a line that begins no array is an inline command, and is given as an array."""

    def __init__(self, of_requests: bool = False) -> None:
        self._of_requests = of_requests
        self._line = b""
        self._open: list[Value] = []
        """Those that have begun, the outermost first."""

    @property
    def is_inside_a_value(self) -> bool:
        return bool(self._line or self._open)

    def feed(self, data: bytes) -> Iterator[tuple[Value, int]]:
        """Each outermost value that ends in ``data``, and the offset of its end."""
        at = 0
        while at < len(data):
            if self._open and self._open[-1].kind in _BULKS:
                at = self._read_bulk(self._open[-1], data, at)
            else:
                at = self._read_line(data, at)
            while self._open and not self._open[-1].left:
                value = self._open.pop()
                if value.kind == b"|":  # Attributes only annotate the next value.
                    break
                if not self._open:
                    yield value, at
                    break
                parent = self._open[-1]
                parent.left -= 1
                if len(parent.items) < _MOST_ITEMS:
                    parent.items.append(value)

    def _read_bulk(self, bulk: Value, data: bytes, at: int) -> int:
        if (wanted := min(bulk.left - len(b"\r\n"), _LONGEST_TEXT - len(bulk.text))) > 0:
            bulk.text += data[at : at + wanted]
        size = min(bulk.left, len(data) - at)
        bulk.left -= size
        return at + size

    def _read_line(self, data: bytes, at: int) -> int:
        end = data.find(b"\n", at) + 1
        self._line = (self._line + data[at : end or None])[:_LONGEST_TEXT]
        if end:
            self._open.append(self._begun_by(self._line.rstrip(b"\r\n")))
            self._line = b""
        return end or len(data)

    def _begun_by(self, line: bytes) -> Value:
        kind, rest = line[:1], line[1:]
        if self._of_requests and not self._open and kind != b"*":
            return Value(b"*", items=[Value(b"$", word) for word in line.split()])
        if kind not in _BULKS and kind not in _AGGREGATES:
            return Value(kind, rest)
        if not rest.isdigit():
            return Value(b"_")
        if kind in _BULKS:
            return Value(kind, left=int(rest) + len(b"\r\n"))
        return Value(kind, left=int(rest) * _AGGREGATES[kind])
