"""The stubs of one server. Everything here runs on the server's loop."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

from llmstub.core import limits, names
from llmstub.core.errors import NotFound, Unavailable, UsageError
from llmstub.core.text import suggest
from llmstub.script import library
from llmstub.script.model import Script
from llmstub.script.player import Place
from llmstub.server.hosted import Hosted
from llmstub.server.settings import Settings
from llmstub.sink.files import Files
from llmstub.sink.writer import Writer

# From accepting a connection to writing its line takes about five turns of the loop.
_TURNS_TO_LOG = 8


class Host:
    def __init__(self, settings: Settings, url: str, on_exit: Callable[[], None]) -> None:
        self.settings, self.url, self._on_exit = settings, url, on_exit
        self.dir = os.path.abspath(settings.dir)
        self.id = os.urandom(8).hex()
        """Tells this server from a later one on the same port."""
        self.stubs: dict[str, Hosted] = {}
        self.on_start: Callable[[str], object] | None = None
        self.records = False
        """Its own stub passes calls on, so it plays no script."""
        self.activity = 0
        """Goes up whenever a client connects or sends."""

    def start(self, writer: Writer, script: Script | None, fresh: bool, resume: bool) -> Hosted:
        """With ``resume`` the saved script plays on. With no script, the name is looked up."""
        stub, place = Hosted(writer), Place()
        files = writer.files
        saved = "place" in writer.state and os.path.exists(files.script)
        if resumed := resume and not fresh and saved:
            script, place = self._read(files.script), writer.saved_place()
        script = script or self._read(library.require(files.name, self.settings.steps_dir))
        server = {"id": self.id, "url": self.url, "pid": os.getpid(), **self.settings.fixed()}
        stub.load(self._with_options(script), place, server=server, fresh=fresh, resumed=resumed)
        self.stubs[stub.name] = stub
        if self.on_start:
            self.on_start(stub.name)
        return stub

    def _read(self, path: str) -> Script:
        from llmstub.script.loader import from_file

        return from_file(path, self.settings.options)

    def _with_options(self, script: Script) -> Script:
        options = self.settings.options
        return script if options.keys() <= script.data.keys() else Script(options | script.data)

    def _add(self, name: str, script: Script | None, fresh: bool, resume: bool) -> Hosted:
        if len(self.stubs) >= limits.STUBS:
            raise Unavailable(
                f"This server has its limit of {limits.STUBS} stubs.", "Unload those that are done."
            )
        writer = Writer(Files(self.dir, name))
        try:
            return self.start(writer, script, fresh, resume)
        except BaseException:
            writer.close()
            raise

    def load(
        self, name: str, script: Script, fresh: bool = False, keep_position: bool = False
    ) -> dict[str, Any]:
        if self.records and name == self.settings.name:
            raise UsageError(
                f"The stub {name!r} is recording: its calls go to the upstream, not to a script.",
                f"End it first with `llmstub stop --name {name}`.",
            )
        if stub := self.stubs.get(name):
            place = stub.place if keep_position else Place()
            if script.data.get("rules") != stub.script.data.get("rules"):
                place = Place(place.position)
            stub.load(self._with_options(script), place, fresh=fresh, resumed=keep_position)
            return self.describe(stub, True)
        return self.describe(self._add(name, script, fresh, False), False)

    def find(self, name: str) -> Hosted:
        """The stub of that name, loaded now if it has a script in the steps folder."""
        if stub := self.stubs.get(name):
            return stub
        state = Files(self.dir, name).state_or_empty() if self.settings.resume else {}
        resume = bool(state) and not state.get("unloaded")
        if not resume and not library.find(name, self.settings.steps_dir):
            self.get(name)
        return self._add(name, None, False, resume)

    def get(self, name: str) -> Hosted:
        if stub := self.stubs.get(names.checked(name)):
            return stub
        if Files(self.dir, name).state_or_empty().get("unloaded"):
            raise NotFound(
                f"The stub {name!r} was unloaded.", "Is this a late call, or an old URL?"
            )
        raise NotFound(f"There is no stub {name!r} on this server.", suggest(name, self.stubs))

    def unload(self, name: str) -> None:
        stub = self.get(name)
        self._close(stub, unloaded=True)
        if name == self.settings.name:
            self.close()
            self._on_exit()

    def close(self) -> None:
        for stub in list(self.stubs.values()):
            self._close(stub, unloaded=False)

    def _close(self, stub: Hosted, unloaded: bool) -> None:
        del self.stubs[stub.name]
        stub.close(unloaded)

    async def settled(self) -> None:
        """Return once all that clients have sent so far is in the logs, or after a short while.

        A test that kills its agent and then asserts that something was not sent needs this.
        """
        deadline, quiet = time.monotonic() + 0.25, 0
        while quiet < _TURNS_TO_LOG and time.monotonic() < deadline:
            before = self.activity
            await asyncio.sleep(0)
            quiet = quiet + 1 if self.activity == before else 0

    def describe(self, stub: Hosted, already_running: bool) -> dict[str, Any]:
        """What ``serve`` prints."""
        url = names.url_of(stub.name, self.url, self.settings.name)
        notes = list(stub.script.notes())
        return {
            "ok": True,
            "kind": "llm-stub",
            "name": stub.name,
            "path": stub.writer.files.script,
            "url": url,
            "base_url": f"{url}/v1",
            "steps": stub.script.length,
            "already_running": already_running,
            "requests_log": stub.writer.files.log,
            "earlier_requests": stub.writer.state["start"],
            "pid": os.getpid(),
            **({"warnings": notes} if notes else {}),
        }
