"""What every relay has in common."""

import asyncio
from abc import ABC, abstractmethod
from urllib.parse import SplitResult, urlsplit

from llmstub.core.errors import LlmstubError, Unavailable, reason
from llmstub.server.stub_state import StubState

TO_CONNECT = 10


class Relay(ABC):
    """It listens on a loopback port of its own, for one run, on the loop of that run's server.

    It tells ``stub`` of each effect or commit, and waits when the stub says so.
    """

    def __init__(self, variable: str, url: str, stub: StubState) -> None:
        self.variable = variable
        self.url = urlsplit(url)
        """The real one. It may hold credentials, so no log or message shows it."""
        self.stub = stub
        self.port = 0
        """The one that it listens on, once it has started."""
        self.is_used = False
        self.complaint: LlmstubError | None = None
        """Why the backend turned out to be one that cannot be relayed. There is then no verdict."""

    @abstractmethod
    async def start(self) -> str:
        """Begin to listen, and return the URL for the agent. It raises if the backend is down."""

    @abstractmethod
    async def settle(self, timeout: float) -> None:
        """Return once the backend has dealt with all that clients sent before they left."""

    @abstractmethod
    async def close(self) -> None:
        """Stop listening, and end every connection. It also follows a start that failed."""

    @property
    def address_for_agent(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def url_for_agent(self) -> SplitResult:
        """The real one, with its login and path, at this relay's address."""
        login, at, _ = self.url.netloc.rpartition("@")
        return self.url._replace(netloc=f"{login}{at}{self.address_for_agent}")

    async def probe(self, host: str, port: int) -> None:
        """Raise unless something takes connections there."""
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), TO_CONNECT)
        except (OSError, UnicodeError) as error:
            raise Unavailable(
                f"The backend {self.variable} cannot be reached at {host}:{port}: {reason(error)}.",
                "Start it first, or in --setup.",
            ) from None
        writer.close()
