"""Effects: what an agent's tools did to the world. They are events beside the log."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from llmstub.core import jsontext


@dataclass(frozen=True)
class Effect:
    """Something that a tool did, as it told the stub with a POST."""

    name: str
    """The path after the effects URL."""
    key: str | None = None
    """Its ``Idempotency-Key``, if it had one."""
    text: str = ""
    """The body of the POST."""

    @property
    def body(self) -> Any:
        """The body parsed, or None if it is not JSON."""
        return jsontext.loads_or(self.text)


def effects_in(events: Iterable[dict[str, Any]]) -> list[Effect]:
    """The effects that count, in their order."""
    arrived = [event for event in events if event.get("event") == "effect"]
    return counted(Effect(event["name"], event["key"], event["text"]) for event in arrived)


def counted(effects: Iterable[Effect]) -> list[Effect]:
    """Effects with one name and one key count once, as at a backend that honours the key."""
    first: dict[object, Effect] = {}
    for index, effect in enumerate(effects):
        first.setdefault((effect.name, effect.key) if effect.key else index, effect)
    return list(first.values())
