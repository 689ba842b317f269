"""What ``--backend`` names, and the relays of one run."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple
from urllib.parse import urlsplit

from llmstub.backends.relay import Relay
from llmstub.core.errors import Unavailable, UsageError
from llmstub.core.names import EFFECTS_PATH, RUN_ID
from llmstub.dialects import environment
from llmstub.server.process import Server

# Each is imported on first use, as httpx is slow to import and most runs have no backend.
_RELAYS = {
    "http": "llmstub.backends.http:HttpRelay",
    "https": "llmstub.backends.http:HttpRelay",
    "postgres": "llmstub.backends.postgres:PostgresRelay",
    "postgresql": "llmstub.backends.postgres:PostgresRelay",
    "redis": "llmstub.backends.redis:RedisRelay",
}
_FORMS = "It takes VAR, or VAR=URL with a URL that begins http, https, postgresql or redis."


class Backend(NamedTuple):
    variable: str
    url: str = ""
    """With none, the script's effects answer."""

    @property
    def scheme(self) -> str:
        """Without a dialect, such as that of ``postgresql+asyncpg``."""
        return self.url.partition("://")[0].partition("+")[0].lower()

    def url_in(self, run_id: str) -> str:
        return re.sub(rf"\$({RUN_ID}|\{{{RUN_ID}\}})", run_id, self.url)


def parse_backends(texts: Sequence[str]) -> list[Backend]:
    """No error quotes a URL, as it may hold a password."""
    backends: dict[str, Backend] = {}
    for text in texts:
        variable, has_url, url = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise UsageError("--backend must begin with the name of a variable.", _FORMS)
        if variable in backends:
            raise UsageError(f"--backend {variable} is given twice.")
        if variable.startswith("LLMSTUB_") or environment.variables("http://stub").get(variable):
            raise UsageError(f"--backend {variable}: llmstub sets that variable itself.")
        backends[variable] = Backend(variable, url)
        if has_url:
            _check_url(backends[variable])
    return list(backends.values())


def _check_url(backend: Backend) -> None:
    flag = f"--backend {backend.variable}"
    if backend.scheme == "rediss":
        hint = "Give it a test server that takes redis://."
        raise UsageError(f"{flag}: llmstub cannot see a store's commits through TLS.", hint)
    if backend.scheme not in _RELAYS or "://" not in backend.url:
        raise UsageError(f"{flag}: llmstub cannot stand in front of that kind of URL.", _FORMS)
    try:
        _ = urlsplit(backend.url_in("run")).port
    except ValueError:
        hint = "It takes one host. Percent-encode any / ? # or @ in a password."
        raise UsageError(f"{flag}: the URL's host or port is not valid.", hint) from None


class Backends:
    """Those of one run. The methods are for any thread but the server's."""

    def __init__(self, backends: Sequence[Backend], server: Server, run_id: str) -> None:
        self._server = server
        self._scripted = [each.variable for each in backends if not each.url]
        self.real_urls = dict.fromkeys(self._scripted, server.registry.url + EFFECTS_PATH)
        self._relays = []
        for each in backends:
            if each.url:
                url = self.real_urls[each.variable] = each.url_in(run_id)
                kind: type[Relay] = resolve_name(_RELAYS[each.scheme])
                self._relays.append(kind(each.variable, url, server.own))

    def start(self) -> dict[str, str]:
        """Returns the variables for the agent."""
        relayed = {relay.variable: self._server.wait(relay.start) for relay in self._relays}
        return self.real_urls | relayed

    @property
    def addresses(self) -> list[str]:
        return [relay.address_for_agent for relay in self._relays]

    def settle(self, timeout: float) -> None:
        """Wait until the backends have dealt with what a process sent before it ended."""
        self._server.settle()
        for relay in self._relays:
            with suppress(Unavailable):  # The command may have stopped the stub.
                self._server.wait(partial(relay.settle, timeout))

    def close(self) -> None:
        for relay in self._relays:
            with suppress(Unavailable):
                self._server.wait(relay.close)

    def check_relayed(self) -> None:
        for relay in self._relays:
            if relay.complaint:
                raise relay.complaint

    def check_used(self) -> None:
        unused = [relay.variable for relay in self._relays if not relay.is_used]
        if not self._server.own.effects_url_is_used:
            unused += self._scripted
        if unused:
            raise UsageError(
                f"The command never used the backend {unused[0]}, so there is no verdict.",
                f"Does it take the URL from ${unused[0]}? It may have reached the real service.",
            )
