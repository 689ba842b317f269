"""Steps from a file of any kind that ``formats`` lists."""

from llmstub.core.errors import ScriptError
from llmstub.record.formats import FORMATS, Format
from llmstub.record.formats.source import Source, Unreadable, read_source
from llmstub.record.steps import Recorded

_EXPECTED = f"Expected JSON or YAML that is one of: {'; '.join(kind.name for kind in FORMATS)}."
_MOST_REASONS = 5


def calls_in(path: str) -> list[Recorded]:
    """What each call in the file adds to a script. At least one of them has a step."""
    try:
        source = read_source(path)
        kind, calls = _read(source)
    except Unreadable as error:
        raise ScriptError(error.message, _EXPECTED) from None
    if source.torn_line:
        calls.append(Recorded(None, [f"line {source.torn_line}, which is cut short or not JSON"]))
    if not any(call.step for call in calls):
        reasons = [message for call in calls for message in call.messages()]
        lines = [f"{path} is {kind.name}, but has no answer to make a step of."]
        raise ScriptError("\n".join(lines + reasons[:_MOST_REASONS]), kind.hint)
    return calls


def _read(source: Source) -> tuple[Format, list[Recorded]]:
    for kind in FORMATS:
        calls = kind.read(source)
        if calls is not None:
            return kind, calls
    raise Unreadable(f"{source.path} is not of a kind that import reads.")
