"""Letting the server that writes a local log read all that was sent to it.

It uses a bare socket, because ``http.client`` would add a third to the time of ``sink read``.
"""

import socket

from llmstub.core.errors import Unavailable
from llmstub.log.state import LogState

_PATIENCE = 10


def catch_up(state: LogState) -> str | None:
    """The id of the server that has the stub, or None if none can be reached from here."""
    server, url = state.server.get("id"), state.server.get("url")
    if state.unloaded or not (server and url):
        return None
    address = url.removeprefix("http://")
    host, _, port = address.rpartition(":")
    head = f"GET /_llmstub/health HTTP/1.1\r\nhost: {address}\r\nx-llmstub-server: {server}\r\n\r\n"
    try:
        connection = socket.create_connection((host.strip("[]"), int(port)), 1)
    except (OSError, ValueError):
        return None
    with connection:
        try:
            connection.settimeout(_PATIENCE)
            connection.sendall(head.encode())
            status = connection.recv(12)
        except TimeoutError:
            raise Unavailable(
                f"The server at {url} does not answer, so whether it has calls that are not yet "
                "in the log cannot be told.",
                "Is its process suspended?",
            ) from None
        except OSError:
            return None
    return str(server) if status in (b"HTTP/1.1 200", b"HTTP/1.1 503") else None
