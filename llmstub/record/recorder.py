"""Running the recorder, here or in the background. Run as a module, this is the detached child."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from llmstub import launch
from llmstub.core.errors import UsageError
from llmstub.core.text import printable
from llmstub.log.files import Files
from llmstub.record.relay import Relay
from llmstub.record.scriptfile import ScriptFile
from llmstub.script import loader
from llmstub.server.process import Server
from llmstub.server.settings import Settings


class Options(NamedTuple):
    upstream: str
    out: str
    force: bool
    timing: bool


def serve(
    settings: Settings, options: Options, say: Callable[[str], None], announce: launch.Announce
) -> None:
    """Record until stopped."""
    file = ScriptFile(options.out, options.force)
    relay = Relay(options.upstream, file, options.timing, say)
    server = Server(settings, loader.from_data({"then": "fail"}), relay)
    address = urlsplit(options.upstream).netloc.replace("localhost", "127.0.0.1")
    if address == urlsplit(server.registry.url).netloc:
        raise UsageError("--upstream is the recorder's own address.")
    file.save()
    launch.until_stopped(server, lambda answer: announce(answer | {"out": file.path}))


def detach(settings: Settings, options: Options, announce: launch.Announce) -> None:
    announce(launch.start_child(__name__, settings, options))


def _serve_detached(settings: Settings, options: Any, announce: launch.Announce) -> None:
    """With no terminal, what the recorder has to say goes to a file that its answer names."""
    path = Files(settings.dir, settings.name).path("recorder.txt")

    def say(text: str) -> None:
        with suppress(OSError), open(path, "a", encoding="utf-8") as file:
            print(printable(text), file=file)

    def announce_with_path(answer: launch.Answer) -> None:
        # Only now is it certain that the file is not that of a recorder which still runs.
        with suppress(OSError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666))
        announce(answer | {"messages": path})

    serve(settings, Options(*options), say, announce_with_path)


if __name__ == "__main__":
    launch.run_as_child(_serve_detached)
