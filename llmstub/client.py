"""The control routes from outside, for the commands and for ``Stub.connect``.

It uses ``http.client``: that loads quickly, and never goes through a proxy from the environment.
"""

import http.client
import io
import re
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from llmstub.core import jsontext, names
from llmstub.core.errors import Failed, NotFound, Unavailable, UsageError, reason
from llmstub.core.text import quote
from llmstub.log.files import Files
from llmstub.log.state import LogState

if TYPE_CHECKING:
    from llmstub.script.model import Script

_TIMEOUT = 30


class Gone(Unavailable):
    """No llmstub server answers there, or not the one that was meant."""


_ERRORS = {400: UsageError, 401: UsageError, 404: NotFound, 409: Failed, 410: Gone}


class Remote:
    """One stub on a server. With no name, the one in the URL, or else the server's own."""

    def __init__(
        self, url: str, name: str | None = None, token: str | None = None, server: str | None = None
    ) -> None:
        try:
            parts = urlsplit(url)
            self._address = parts.hostname or "", parts.port
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
                raise ValueError
        except ValueError:
            shown = quote(re.sub("//[^/]*@", "//…@", url))
            hint = "Give it as http://HOST:PORT; a token goes in --token."
            raise UsageError(f"{shown} is not a server's URL.", hint) from None
        found = re.fullmatch(r"(.*?)(?:/stubs/([^/]+))?(?:/v1|/_llmstub)?/*", parts.path, re.DOTALL)
        assert found
        self._prefix = found[1]
        self._secure = parts.scheme == "https"
        self.server_url = f"{parts.scheme}://{parts.netloc}{self._prefix}"
        self._headers = {"x-llmstub-server": server} if server else {}
        if token:
            self._headers["authorization"] = f"Bearer {checked_token(token)}"
        self.name: str = names.checked(name or found[2] or self.stubs()["own"])
        self.where = f"{self.server_url}/_llmstub/stubs/{self.name}/requests"

    def stubs(self) -> dict[str, Any]:
        return self._json("GET", "/stubs")

    def status(self) -> dict[str, Any]:
        return self._json("GET", f"/stubs/{self.name}")

    def load(
        self,
        script: "Script",
        fresh: bool = False,
        keep_position: bool = False,
        resume: bool = False,
    ) -> dict[str, Any]:
        query = urlencode({"fresh": fresh, "keep_position": keep_position, "resume": resume})
        data = jsontext.dumps(script.written).encode()
        return self._json("PUT", f"/stubs/{self.name}?{query}", data)

    def unload(self) -> None:
        self._json("DELETE", f"/stubs/{self.name}")

    def release(self, gate: str, timeout: float) -> int:
        query = urlencode({"gate": gate, "timeout": timeout})
        answer = self._json("POST", f"/stubs/{self.name}/release?{query}", wait=timeout)
        return int(answer["released"])

    def events(self) -> list[dict[str, Any]]:
        return list(self._json("GET", f"/stubs/{self.name}/events")["events"])

    def open(self, offset: int) -> tuple[LogState, IO[bytes]]:
        body = self._send("GET", f"/stubs/{self.name}/requests?offset={offset}")
        marks = jsontext.loads_or(body.response.getheader("x-llmstub-marks", ""))
        if type(marks) is not dict:
            body.close()
            raise self._foreign()
        return LogState.from_json(marks), io.BufferedReader(body)

    def catch_up(self) -> None:
        """The server does so whenever it is asked for the log."""

    def _json(
        self, method: str, path: str, data: bytes | None = None, wait: float = 0
    ) -> dict[str, Any]:
        return self._read_answer(self._send(method, path, data, wait), ok=True)

    def _read_answer(self, body: "_Body", ok: bool) -> dict[str, Any]:
        with body:
            answer = jsontext.loads_or(body.readall())
        if type(answer) is not dict or answer.get("ok") is not ok:
            raise self._foreign()
        return answer

    def _send(self, method: str, path: str, data: bytes | None = None, wait: float = 0) -> "_Body":
        connect = http.client.HTTPSConnection if self._secure else http.client.HTTPConnection
        connection = None
        try:
            connection = connect(*self._address, timeout=_TIMEOUT + wait)
            connection.request(method, f"{self._prefix}/_llmstub{path}", data, self._headers)
            body = _Body(connection, connection.getresponse(), self.server_url)
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            if connection:
                connection.close()
            raise _unreachable(self.server_url, error) from None
        status = body.response.status
        if status == 200:
            return body
        answer = self._read_answer(body, ok=False)
        kind = _ERRORS.get(status, Unavailable)
        raise kind(str(answer.get("error")), str(answer.get("hint", "")))

    def _foreign(self) -> Gone:
        return Gone(f"What answers at {self.server_url} is not llmstub.", "Check the URL.")


def running(stub: Files, token: str | None) -> Remote | None:
    """The server that has this stub now. The address on disk may be a dead server's."""
    state = stub.state_or_empty()
    if state.unloaded or not state.server.get("url"):
        return None
    try:
        found = Remote(state.server["url"], stub.name, token, state.server["id"])
        found.status()
    except (Gone, NotFound):
        return None
    return found


def checked_token(token: str) -> str:
    if not re.fullmatch("[!-~]+", token):
        raise UsageError("The token must be printable ASCII with no spaces.")
    return token


def _unreachable(url: str, error: Exception) -> Unavailable:
    # A server that is slow to answer is not gone, and a caller must not take it for stopped.
    kind = Unavailable if isinstance(error, TimeoutError) else Gone
    return kind(f"Cannot reach {url}: {reason(error)}.", "Is `llmstub serve` running there?")


class _Body(io.RawIOBase):
    """An answer that breaks off is an error, never a shorter log."""

    def __init__(
        self, connection: http.client.HTTPConnection, response: http.client.HTTPResponse, url: str
    ) -> None:
        self._connection = connection
        self.response = response
        self._url = url

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.response.readinto(buffer)
        except (OSError, http.client.HTTPException) as error:
            raise _unreachable(self._url, error) from None

    def close(self) -> None:
        self.response.close()
        self._connection.close()
        super().close()
