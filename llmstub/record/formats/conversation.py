"""A saved history in any dialect, as a list of messages or as the request that held it."""

from collections.abc import Callable
from typing import Any

from llmstub.core.text import quote
from llmstub.dialects import DIALECTS
from llmstub.dialects.readback import Readback
from llmstub.dialects.reading import Reading
from llmstub.dialects.shapes import Json, objects
from llmstub.record.formats.source import Source, Unreadable
from llmstub.record.steps import UNREADABLE, Recorded, step_of


def read(source: Source) -> list[Recorded] | None:
    saved = source.data
    if type(saved) is dict and type(saved.get("body")) is dict:
        saved = saved["body"]
    if type(saved) not in (dict, list):
        return None
    _lower_roles(saved)
    for dialect in DIALECTS:
        history = dialect.readback.saved_history(saved)
        if history is not None:
            return _read_history(history, dialect.readback, source.path)
    return None


def _lower_roles(saved: Any) -> None:
    """Frameworks that keep a role as an enum save its name, such as USER."""
    for messages in saved.values() if isinstance(saved, dict) else [saved]:
        for message in objects(messages):
            if isinstance(message.get("role"), str):
                message["role"] = message["role"].lower()


def _read_history(history: Any, readback: Readback, path: str) -> list[Recorded]:
    if objects(history) != history:
        raise Unreadable(f"{path} is not a conversation: its messages are not a list of objects.")
    turns, unknown = _turns(history, readback)
    strays = Recorded(None, list(dict.fromkeys(map(_describe, unknown))))
    return [strays, *read_turns(turns, readback.read_turn, path)]


def read_turns(turns: list[Any], read_turn: Callable[[Any], Reading], path: str) -> list[Recorded]:
    calls = []
    for number, turn in enumerate(turns):
        try:
            answer, left_out = read_turn(turn)
        except UNREADABLE as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            message = f"{path}: the answer to call {number} cannot be read: {why}."
            raise Unreadable(message) from None
        calls.append(Recorded(step_of(answer), left_out, number))
    return calls


def _turns(history: list[Json], readback: Readback) -> tuple[list[list[Json]], list[Json]]:
    """The entries of each of the model's turns, and the entries of no known author."""
    turns: dict[str | int, list[Json]] = {}
    unknown = []
    agent_entries = 0
    for entry, author in zip(history, readback.authors(history), strict=True):
        if author == "model":
            # Entries with no id are one turn until the agent adds something.
            turns.setdefault(readback.answer_id(entry) or agent_entries, []).append(entry)
        elif author == "agent":
            agent_entries += 1
        else:
            unknown.append(entry)
    return list(turns.values()), unknown


def _describe(entry: Json) -> str:
    marks = [f"the {key} {quote(str(entry[key]), 60)}" for key in ("role", "type") if key in entry]
    return f"each entry with {' and '.join(marks) or 'no role or type'}"
