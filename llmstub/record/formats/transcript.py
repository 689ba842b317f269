"""JSON Lines in which a line is a message or an item, or wraps one, as coding agents save them."""

from llmstub.core.text import count
from llmstub.dialects import DIALECTS
from llmstub.dialects.shapes import Json, object_or_empty
from llmstub.record.formats import conversation, pi
from llmstub.record.formats.source import Source
from llmstub.record.steps import Recorded

_WRAPPING_KEYS = ("message", "payload", "item")

# Claude Code flags the lines that are not the main model's.
_SET_APART = {
    "isSidechain": "of subagents",
    "isApiErrorMessage": "in which the agent worded a failed call",
}


def read(source: Source) -> list[Recorded] | None:
    lines = source.lines
    left_out = []
    for flag, whose in _SET_APART.items():
        others = [line for line in lines if not line.get(flag)]
        # A file in which every line is flagged is a subagent's own.
        if len(others) < len(lines) and any(map(_entry_in, others)):
            left_out.append(f"{count(len(lines) - len(others), 'line')} {whose}")
            lines = others
    history = list(filter(None, map(_entry_in, lines)))
    if any("stopReason" in message for message in history):
        calls = pi.read(history, source.path)
    else:
        calls = conversation.read(source._replace(data=history)) or []
    return [Recorded(None, left_out), *calls] if calls else None


def _entry_in(line: Json) -> Json | None:
    """The other lines hold settings and progress, and no answer."""
    if line.get("type") == "event_msg":  # Codex repeats its items in these, for the screen.
        return None
    if line.get("type") == "response_item":
        return object_or_empty(line.get("payload"))
    wrapped = (object_or_empty(line.get(key)) for key in _WRAPPING_KEYS)
    for value in (*wrapped, line):
        if any(dialect.readback.is_entry(value) for dialect in DIALECTS):
            # Some agents keep the role beside the message.
            return {"role": line["role"]} | value if "role" in line else value
    return None
