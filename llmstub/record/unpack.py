"""Unpacking a body or a file, up to a limit on what comes out."""

import zlib
from typing import Protocol

GZIP_MAGIC = b"\x1f\x8b"
ENCODINGS = ("gzip", "x-gzip", "deflate", "br")


class TooLarge(Exception):
    """More would come out than the limit allows."""


class Damaged(Exception):
    """The bytes are not in the encoding that was named."""


class _Codec(Protocol):
    def unpack(self, chunk: bytes, most: int) -> bytes:
        """All that the chunk holds, or else at least ``most`` bytes of it."""

    def is_whole(self) -> bool: ...


class Unpacker:
    """It takes one body in chunks. ``encoding`` is one of ``ENCODINGS``."""

    def __init__(self, encoding: str, limit: int) -> None:
        self._codec: _Codec = _Brotli() if encoding == "br" else _Zlib(encoding)
        self._room = limit

    def add(self, chunk: bytes) -> bytes:
        plain = self._codec.unpack(chunk, self._room + 1) if chunk else b""
        if len(plain) > self._room:
            raise TooLarge
        self._room -= len(plain)
        return plain

    def is_whole(self) -> bool:
        return self._codec.is_whole()


def unpack(packed: bytes, encoding: str, limit: int) -> bytes:
    unpacker = Unpacker(encoding, limit)
    plain = unpacker.add(packed)
    if not unpacker.is_whole():
        raise Damaged
    return plain


class _Zlib:
    _EITHER_HEADER = zlib.MAX_WBITS | 32
    _SLICE = 4096

    def __init__(self, encoding: str) -> None:
        self._may_lack_header = encoding == "deflate"
        self._inflater = zlib.decompressobj(self._EITHER_HEADER)

    def unpack(self, chunk: bytes, most: int) -> bytes:
        # Some servers send deflate without the header, whose first byte ends in the digit 8.
        if self._may_lack_header and chunk[0] & 0x0F != 8 and chunk[0] != GZIP_MAGIC[0]:
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._may_lack_header = False
        plain = bytearray()
        # zlib copies what follows a member, so a file of many members is given to it in slices.
        for start in range(0, len(chunk), self._SLICE):
            rest = chunk[start : start + self._SLICE]
            while rest and len(plain) < most:
                plain += self._inflate(rest, most - len(plain))
                rest = self._inflater.unused_data
        return bytes(plain)

    def _inflate(self, packed: bytes, most: int) -> bytes:
        if self._inflater.eof:  # Gzip allows one member after another.
            self._inflater = zlib.decompressobj(self._EITHER_HEADER)
        try:
            return self._inflater.decompress(packed, most)
        except zlib.error:
            raise Damaged from None

    def is_whole(self) -> bool:
        return self._inflater.eof


class _Brotli:
    def __init__(self) -> None:
        # Few recordings need it, so it is loaded on first use.
        import brotli  # type: ignore[import-untyped]

        self._decompressor = brotli.Decompressor()
        self._error: type[Exception] = brotli.error

    def unpack(self, chunk: bytes, most: int) -> bytes:
        try:
            return bytes(self._decompressor.process(chunk, output_buffer_limit=most))
        except self._error:
            raise Damaged from None

    def is_whole(self) -> bool:
        return bool(self._decompressor.is_finished())
