"""One plain HTTP request.

It uses ``http.client``: that loads quickly, and never goes through a proxy from the environment.
"""

import http.client
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from llmstub.core.errors import Unavailable, reason


class Gone(Unavailable):
    """No server answers there, or not the one that was meant. One that is slow is not gone."""


class Exchange(io.RawIOBase):
    """It sends the request, and reads as the answer's body. One that breaks off is an error.

    ``shown`` stands for the URL in an error, which has ``hint`` as its hint.
    """

    def __init__(
        self,
        method: str,
        url: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        timeout: float | None = None,
        shown: str = "",
        hint: str = "",
    ) -> None:
        self._shown, self._hint = shown or url, hint
        self._to_close: list[http.client.HTTPConnection | http.client.HTTPResponse] = []
        with self._explained():
            parts = urlsplit(url)
            is_secure = parts.scheme == "https"
            connect = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
            connection = connect(parts.netloc, timeout=timeout)
            self._to_close.append(connection)
            target = f"{parts.path or '/'}?{parts.query}".removesuffix("?")
            connection.request(method, target, body, headers or {})
            self._response = connection.getresponse()
            self._to_close.append(self._response)
        self.status = self._response.status
        self.headers = self._response.headers

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._explained():
            return self._response.readinto(buffer)

    def close(self) -> None:
        for each in self._to_close:
            each.close()
        super().close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException, ValueError) as error:
            self.close()
            kind = Unavailable if isinstance(error, TimeoutError) else Gone
            raise kind(f"Cannot reach {self._shown}: {reason(error)}.", self._hint) from None
