"""llmstub's own log, whose lines hold the steps that were played."""

from llmstub.core import jsontext
from llmstub.core.answer import Usage
from llmstub.core.errors import ScriptError
from llmstub.dialects import route_for
from llmstub.dialects.shapes import Json
from llmstub.log.entry import LogEntry
from llmstub.record.formats import conversation
from llmstub.record.formats.source import Source
from llmstub.record.steps import Recorded
from llmstub.record.unscripted import no_step_for

HINT = "If its last request holds the conversation, import that: tail -n 1 LOG > last.json"


def read(source: Source) -> list[Recorded] | None:
    if not source.lines or not {"call", "path", "step"} <= source.lines[0].keys():
        return None
    entries = [_entry(line, number, source.path) for number, line in enumerate(source.lines, 1)]
    if len(entries) == 1:
        # A line that was taken out of its log stands for the conversation in its request.
        turns = conversation.read(source._replace(data=entries[0].body)) or []
        if any(turn.step for turn in turns):
            return [*turns, Recorded(None, ["the line's own answer: a whole log gives it"])]
    return [_recorded(entry)._replace(call=entry.call) for entry in entries]


def _entry(line: Json, number: int, path: str) -> LogEntry:
    try:
        return LogEntry.decode(jsontext.dumps(line).encode())
    except (ValueError, TypeError) as error:
        raise ScriptError(f"{path}, entry {number}: {error}.") from None


def _recorded(entry: LogEntry) -> Recorded:
    route = route_for(entry.path)
    is_errand = entry.conversation is not None and entry.conversation.errand is not None
    generates = route is not None and not route.respond and not is_errand
    if entry.step is not None and generates:
        return Recorded(entry.step | _usage(entry))
    if entry.step is not None:
        return Recorded(None, ["the rule that was played on a route which spends no step"])
    if route is None:
        return Recorded(None, no_step_for(entry.method, entry.path))
    if entry.status != 200:
        why = f" ({entry.problems[0]['code']})" if entry.problems else ""
        return Recorded(None, [f"the whole call, which was refused{why} and played no step"])
    if generates:
        return Recorded(None, ["the whole answer, which is in the script that `record` wrote"])
    return Recorded(None)  # A replay makes the same answer again.


def _usage(entry: LogEntry) -> Json:
    """The usage that the script set for all its steps is in the line, but not in its step."""
    usual = [Usage().prompt, Usage().completion]
    if "usage" in (entry.step or {}) or entry.usage in (None, usual):
        return {}
    return {"usage": entry.usage}
