"""The control routes from outside, for the commands and for ``Stub.connect``."""

import io
import re
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from llmstub.core import jsontext, names
from llmstub.core.errors import Failed, NotFound, Unavailable, UsageError
from llmstub.core.http import Exchange, Gone
from llmstub.core.text import quote
from llmstub.log.files import Files
from llmstub.log.journal import state_or_empty
from llmstub.log.state import Counters, Event, State

if TYPE_CHECKING:
    from llmstub.script.model import Script

_TIMEOUT = 30
_ERRORS = {400: UsageError, 401: UsageError, 404: NotFound, 409: Failed, 410: Gone}


class Remote:
    """One stub on a server. With no name, the one in the URL, or else the server's own."""

    def __init__(
        self, url: str, name: str | None = None, token: str | None = None, server: str | None = None
    ) -> None:
        try:
            parts = urlsplit(url)
            _ = parts.port  # It raises unless it is a port's number.
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
                raise ValueError
        except ValueError:
            shown = quote(re.sub("//[^/]*@", "//…@", url))
            hint = "Give it as http://HOST:PORT; a token goes in --token."
            raise UsageError(f"{shown} is not a server's URL.", hint) from None
        found = re.fullmatch(r"(.*?)(?:/stubs/([^/]+))?(?:/v1|/_llmstub)?/*", parts.path, re.DOTALL)
        assert found
        self.server_url = f"{parts.scheme}://{parts.netloc}{found[1]}"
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
        flags = {"fresh": fresh, "keep_position": keep_position, "resume": resume}
        query = urlencode({name: True for name, is_set in flags.items() if is_set})
        data = jsontext.dumps(script.written).encode()
        return self._json("PUT", f"/stubs/{self.name}?{query}", data)

    def unload(self) -> None:
        self._json("DELETE", f"/stubs/{self.name}")

    def release(self, gate: str, timeout: float) -> int:
        query = urlencode({"gate": gate, "timeout": timeout})
        answer = self._json("POST", f"/stubs/{self.name}/release?{query}", wait=timeout)
        return int(answer["released"])

    def events(self) -> list[Event]:
        return list(self._json("GET", f"/stubs/{self.name}/events")["events"])

    def open(self, offset: int) -> tuple[State, Counters, IO[bytes]]:
        exchange = self._send("GET", f"/stubs/{self.name}/requests?offset={offset}")
        marks = jsontext.loads_or(exchange.headers.get("x-llmstub-marks", ""))
        if type(marks) is not dict:
            exchange.close()
            raise self._foreign()
        if "state" not in marks:
            exchange.close()
            message = f"The server at {self.server_url} runs an earlier llmstub."
            raise Unavailable(message, "Upgrade it, or read its files with --dir.")
        state, counters = State.from_json(marks["state"]), Counters(*marks["counters"])
        return state, counters, io.BufferedReader(exchange)

    def catch_up(self) -> None:
        """The server does so whenever it is asked for the log."""

    def _json(
        self, method: str, path: str, data: bytes | None = None, wait: float = 0
    ) -> dict[str, Any]:
        return self._read_answer(self._send(method, path, data, wait), ok=True)

    def _read_answer(self, exchange: Exchange, ok: bool) -> dict[str, Any]:
        with exchange:
            answer = jsontext.loads_or(exchange.readall())
        if type(answer) is not dict or answer.get("ok") is not ok:
            raise self._foreign()
        return answer

    def _send(self, method: str, path: str, data: bytes | None = None, wait: float = 0) -> Exchange:
        exchange = Exchange(
            method,
            f"{self.server_url}/_llmstub{path}",
            data,
            self._headers,
            timeout=_TIMEOUT + wait,
            shown=self.server_url,
            hint="Is `llmstub serve` running there?",
        )
        if exchange.status == 200:
            return exchange
        answer = self._read_answer(exchange, ok=False)
        kind = _ERRORS.get(exchange.status, Unavailable)
        raise kind(str(answer.get("error")), str(answer.get("hint", "")))

    def _foreign(self) -> Gone:
        return Gone(f"What answers at {self.server_url} is not llmstub.", "Check the URL.")


def running(stub: Files, token: str | None) -> Remote | None:
    """The server that has this stub now. The address on disk may be a dead server's."""
    server = state_or_empty(stub).server
    if server.unloaded or not server.url:
        return None
    try:
        found = Remote(server.url, stub.name, token, server.id)
        found.status()
    except (Gone, NotFound):
        return None
    return found


def checked_token(token: str) -> str:
    if not re.fullmatch("[!-~]+", token):
        raise UsageError("The token must be printable ASCII with no spaces.")
    return token
