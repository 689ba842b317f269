"""Fetching an answer by its id. It is made anew from the log, so a restart loses none."""

from llmstub.core import fastjson
from llmstub.core.answer import Failure
from llmstub.dialects.base import Stored
from llmstub.dialects.framing import ServerSentEvents
from llmstub.engine import fit
from llmstub.engine.decide import Decision, Findings, refuse
from llmstub.engine.plan import lazy_plan, plain_plan
from llmstub.engine.request import Lookup
from llmstub.log.entry import LogEntry
from llmstub.log.files import Files
from llmstub.log.reader import Log, Prefilter
from llmstub.log.source import LocalSource
from llmstub.script.model import Script, logged_step, resolve


def fetch(request: Lookup, stamp: str, script: Script, files: Files) -> Decision:
    stored = _latest(stamp, script, files) if stamp else None
    found = request.dialect.fetch(request.path, request.http.query, stored)
    if isinstance(found, Failure):
        return refuse(request, found, Findings())
    if isinstance(found, dict):
        return Decision(plain_plan(200, fastjson.dumps(found)), Findings())
    framing = ServerSentEvents(())
    frames = (framing.frame(event, not at) for at, event in enumerate(found))
    return Decision(lazy_plan({"content-type": framing.content_type}, frames), Findings())


def _latest(stamp: str, script: Script, files: Files) -> Stored | None:
    """A script that is loaded again gives its stamps again."""
    stored = None
    for entry in Log(LocalSource(files), prefilter=Prefilter.of([stamp])).read():
        if entry.stamp == stamp and entry.status == 200:
            stored = _stored(entry, script)
        elif stored and stamp in entry.path and entry.status == 200:
            stored = stored._replace(is_cancelled=True)  # No other call has an id in its path.
    return stored


def _stored(entry: LogEntry, script: Script) -> Stored | None:
    if entry.conversation is None:
        return None
    resolved = resolve(logged_step(entry.step).step, script.usage, script.quirks)
    answer = fit.as_offered(resolved.answer_to(entry.conversation), entry.conversation)
    return Stored(answer, entry.stamp, entry.conversation, has_failed=bool(entry.error))
