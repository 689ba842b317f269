"""The stubs of one server."""

import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from llmstub.core import limits, names
from llmstub.core.answer import Answer
from llmstub.core.cursor import Cursor
from llmstub.core.errors import NotFound, Unavailable, UsageError
from llmstub.core.names import is_loopback
from llmstub.core.text import suggest
from llmstub.log.entry import LogEntry
from llmstub.log.files import Files
from llmstub.log.journal import state_or_empty
from llmstub.log.reader import Log
from llmstub.log.source import LocalSource
from llmstub.log.state import Counters, ServerInfo, State
from llmstub.log.writer import Writer
from llmstub.script import library, loader
from llmstub.script.model import Script, logged_step
from llmstub.server.responder import Responder
from llmstub.server.settings import FLAG_OPTIONS, Settings
from llmstub.server.stub_state import StubState
from llmstub.server.waits import Activity

if TYPE_CHECKING:
    from llmstub.trace.query import Search

# This begins a ``first_script`` that was found by its stub's name.
_LOOKED_UP = "named:"


class StubRegistry:
    """``responder`` answers for the server's own stub. ``on_exit`` hears when that is unloaded."""

    def __init__(
        self,
        settings: Settings,
        address: tuple[str, int] | None = None,
        responder: Responder | None = None,
        on_exit: Callable[[], None] | None = None,
    ) -> None:
        self.settings = settings
        self.bound_address = address[0] if address else ""
        self.url = _url(*address) if address else ""
        """It is empty on another's server, whose address is not known."""
        self.dir = os.path.abspath(settings.dir)
        self.id = os.urandom(8).hex()
        """It tells this server from a later one on the same port."""
        self.stubs: dict[str, StubState] = {}
        self.started: set[str] = set()
        """The name of every stub that has been on this server."""
        self.activity = Activity()
        """It goes up whenever a client connects or sends."""
        self.searches: WeakSet[Search] = WeakSet()
        """Those that control routes are running in other threads."""
        self.responder = responder or Responder()
        self._on_exit = on_exit

    @property
    def own(self) -> StubState:
        return self.stubs[self.settings.name]

    @property
    def is_closed(self) -> bool:
        return self.settings.name not in self.stubs

    def start(self, writer: Writer, script: Script | None, fresh: bool, resume: bool) -> StubState:
        """With no script, the name is looked up. With ``resume``, the saved script plays on."""
        files, state, options = writer.files, writer.state, self.settings.options
        can_resume = bool(state.script.place) and os.path.exists(files.script)
        resumed = resume and not fresh and can_resume
        # A stub that was given its steps may well share its name with a script.
        looks_up = script is None and (not resumed or state.run.first_script.startswith(_LOOKED_UP))
        if looks_up and (not resumed or library.find(files.name, self.settings.steps_dir)):
            script = loader.from_file(library.require(files.name, self.settings.steps_dir), options)
        cursor, notes = Cursor(), []
        if resumed:
            saved = loader.from_saved(files.script, options)
            resumed = script is None or _is_of_the_run(script, saved, writer, options)
            if resumed:
                script, cursor = saved, writer.saved_cursor()
            else:
                notes.append("The script is not that of the run to resume, so a new run begins.")
        assert script
        responder = self.responder if files.name == self.settings.name else Responder()
        stub = StubState(writer, responder)
        stub.load(
            loader.with_defaults(script, options),
            cursor,
            server=ServerInfo(self.id, self.url, os.getpid(), self.settings.fixed()),
            first_script=(_LOOKED_UP if looks_up else "") + script.fingerprint(options),
            fresh=fresh,
            resumed=resumed,
        )
        if self.bound_address and not (is_loopback(self.bound_address) or self.settings.token):
            notes.append("With no --token, the control routes answer only on the loopback.")
        stub.notes_on_start = notes
        self.stubs[stub.name] = stub
        self.started.add(stub.name)
        return stub

    def add(
        self, name: str, script: Script | None, fresh: bool = False, resume: bool = False
    ) -> StubState:
        if len(self.stubs) >= limits.STUBS:
            message = f"This server has its limit of {limits.STUBS} stubs."
            raise Unavailable(message, "Unload those that are done.")
        writer = Writer(Files(self.dir, name))
        try:
            return self.start(writer, script, fresh, resume)
        except BaseException:
            writer.close()
            raise

    def load(
        self,
        name: str,
        script: Script,
        fresh: bool = False,
        keep_position: bool = False,
        resume: bool = False,
    ) -> dict[str, Any]:
        """Create a stub or swap its script, and describe it. ``resume`` only changes options."""
        stub = self.stubs.get(name)
        if stub is None:
            return self.describe(self.add(name, script, fresh), already_running=False)
        if not stub.responder.plays_script:
            raise UsageError(
                f"The stub {name!r} is recording: its calls go to the upstream, not to a script.",
                f"End it first with `llmstub stop --name {name}`.",
            )
        cursor = stub.writer.cursor if keep_position or resume else Cursor()
        script = loader.with_defaults(script, self.settings.options)
        if not script.has_same_rules_as(stub.script):
            cursor = cursor._replace(rules=(), summaries={})
        stub.load(script, cursor, fresh=fresh, resumed=resume, keeps_position=keep_position)
        return self.describe(stub, already_running=True)

    def find(self, name: str) -> StubState:
        """The stub of that name, loaded now if it has a script in the steps folder."""
        if name in self.stubs:
            return self.stubs[name]
        state = state_or_empty(Files(self.dir, name))
        resume = self.settings.resume and bool(state.epoch) and not state.server.unloaded
        # Loading a stopped stub again would begin a new run, and so hide the problems of its last.
        is_stopped = state.server.unloaded and (name in self.started or self.settings.resume)
        if resume or (not is_stopped and library.find(name, self.settings.steps_dir)):
            return self.add(name, None, resume=resume)
        return self.get(name)

    def get(self, name: str) -> StubState:
        if names.checked(name) in self.stubs:
            return self.stubs[name]
        if state_or_empty(Files(self.dir, name)).server.unloaded:
            hint = "Is this a late call, or an old URL?"
            raise NotFound(f"The stub {name!r} was unloaded.", hint)
        raise NotFound(f"There is no stub {name!r} on this server.", suggest(name, self.stubs))

    def unload(self, name: str) -> None:
        self.get(name)
        is_own = name == self.settings.name
        if is_own and not self._on_exit:
            raise UsageError(
                f"The stub {name!r} lasts as long as its app.", "Stop the app's server."
            )
        self.stubs.pop(name).close(unloaded=True)
        if is_own and self._on_exit:
            self.close()
            self._on_exit()

    def close(self) -> None:
        for search in self.searches:
            search.abandon()
        while self.stubs:
            self.stubs.popitem()[1].close(unloaded=False)

    async def settled(self) -> None:
        """Return once all that clients have sent so far is in the logs, or after a short while.

        A test that kills its agent and then asserts that something was not sent needs this.
        """
        await self.activity.settled()

    async def source(self, name: str) -> "ServedSource":
        """The stub's log, once it has all that clients have sent."""
        await self.settled()
        if name in self.stubs:
            self.stubs[name].writer.notice_removal()
        return ServedSource(self, name)

    def describe(self, stub: StubState, already_running: bool) -> dict[str, Any]:
        """The JSON that ``serve`` prints."""
        url = names.url_of(stub.name, self.url, self.settings.name)
        description = {
            "ok": True,
            "kind": "llm-stub",
            "name": stub.name,
            "path": stub.writer.files.script,
            "url": url,
            "base_url": f"{url}/v1",
            "page": self.url + names.page_of(stub.name, self.settings.name),
            "steps": stub.script.length,
            "already_running": already_running,
            "requests_log": stub.writer.files.log,
            "earlier_requests": stub.writer.state.window("start").call,
            "pid": os.getpid(),
        }
        notes = list(stub.script.notes())
        if not already_running:
            notes += stub.notes_on_start
        elif lenient := self.settings.lenient_flags():
            notes.append(f"The server was started with {lenient}, which holds until it is stopped.")
        if notes:
            description["warnings"] = notes
        return description


class ServedSource(LocalSource):
    """A log, read in its server's process. While the stub is loaded, its writer has the state.

    That spares reading it, and has the losses that a full disk may not have taken.
    """

    def __init__(self, registry: StubRegistry, name: str) -> None:
        super().__init__(Files(registry.dir, name))
        self._registry = registry

    def state(self) -> State:
        stub = self._registry.stubs.get(self.name)
        return stub.writer.state if stub else super().state()

    def counters(self) -> Counters:
        stub = self._registry.stubs.get(self.name)
        return stub.writer.counters if stub else super().counters()


def _is_of_the_run(given: Script, saved: Script, writer: Writer, flags: Collection[str]) -> bool:
    """Whether a script is the run's first or its present one."""
    state = writer.state
    if given.fingerprint(flags) == state.run.first_script.removeprefix(_LOOKED_UP):
        return True
    # Which of a later script's options came from flags is not known.
    is_present = given.fingerprint(FLAG_OPTIONS) == saved.fingerprint(FLAG_OPTIONS)
    if state.run.first_script:
        return is_present and state.run.was_swapped
    was_swapped = state.window("load").call > state.window("run").call
    return is_present or (was_swapped and _played_first(given, writer.files))


def _played_first(script: Script, files: Files) -> bool:
    """0.1.0 did not note a run's first script, so this goes by the answers in the log."""
    entries = [entry.without_request() for entry in Log(LocalSource(files), "run").read()]
    steps = [
        e for e in entries if e.load == entries[0].load and e.position is not None and not e.agent
    ]
    answers: dict[int | None, list[Answer]] = dict(enumerate(script.sequences[-1].answers))

    def is_scripted(entry: LogEntry) -> bool:
        played = logged_step(entry.step).answer
        forms = answers.get(entry.index, ())
        return any((form.text, form.calls) == (played.text, played.calls) for form in forms)

    return bool(steps) and all(map(is_scripted, steps))


def _url(host: str, port: int) -> str:
    """The URL has a number, because ``localhost`` may resolve to an address that is not bound."""
    if host in ("0.0.0.0", "::"):
        host = "127.0.0.1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
