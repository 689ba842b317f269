"""Unpacking a body or a file, up to a limit on what comes out."""

import io
import zlib

GZIP_MAGIC = b"\x1f\x8b"
ZLIB_ENCODINGS = ("gzip", "x-gzip", "deflate")
ENCODINGS = (*ZLIB_ENCODINGS, "br")

_EITHER_HEADER = zlib.MAX_WBITS | 32
# Unpacked in one go, a body would be in memory twice. zlib makes at most 1 MB of this many bytes.
_SLICE = 1024


class TooLarge(Exception):
    """More would come out than the limit allows."""


class Damaged(Exception):
    """The bytes are not in the encoding that was named."""


class NotWhole(Damaged):
    """They end too early, or go on after their end."""


class Unpacker:
    """It takes one body in chunks. ``encoding`` is one of ``ENCODINGS``.

    Unless it is ``strict``, deflate may lack its header, and one gzip member may follow another.
    """

    def __init__(self, encoding: str, limit: int, strict: bool = False) -> None:
        self._room = limit
        self._strict = strict
        self._may_lack_header = encoding == "deflate" and not strict
        self._zlib = zlib.decompressobj(_EITHER_HEADER)
        self._brotli = None
        self._error: type[Exception] = zlib.error
        if encoding == "br":
            # Few recordings need it, so it is loaded on first use.
            import brotli  # type: ignore[import-untyped]

            self._brotli = brotli.Decompressor()
            self._error = brotli.error

    def add(self, chunk: bytes) -> bytes:
        plain = io.BytesIO()
        for start in range(0, len(chunk), _SLICE):
            try:
                self._room -= plain.write(self._unpack(chunk[start : start + _SLICE]))
            except self._error as error:
                raise Damaged(error) from None
            if self._room < 0:
                raise TooLarge
        return plain.getvalue()

    def is_whole(self) -> bool:
        return self._brotli.is_finished() if self._brotli else self._zlib.eof

    def _unpack(self, packed: bytes) -> bytes:
        if self._brotli:
            return bytes(self._brotli.process(packed, output_buffer_limit=self._room + 1))
        # Some servers send deflate without the header, whose first byte ends in the digit 8.
        if self._may_lack_header and packed[0] & 0x0F != 8 and packed[0] != GZIP_MAGIC[0]:
            self._zlib = zlib.decompressobj(-zlib.MAX_WBITS)
        self._may_lack_header = False
        plain = b""
        while packed:
            if self._zlib.eof:
                if self._strict:
                    raise NotWhole
                self._zlib = zlib.decompressobj(_EITHER_HEADER)
            plain += self._zlib.decompress(packed)
            packed = self._zlib.unused_data
        return plain


def unpack(packed: bytes, encoding: str, limit: int, strict: bool = False) -> bytes:
    unpacker = Unpacker(encoding, limit, strict)
    plain = unpacker.add(packed)
    if not unpacker.is_whole():
        raise NotWhole
    return plain
