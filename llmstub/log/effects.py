"""What an agent did outside itself: its effects and commits. They are events beside the log."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from llmstub.core import jsontext
from llmstub.core.kinds import Finding
from llmstub.core.text import count, quote

REPEATABLE = "repeatable"
FIRST_COPY, SECOND_COPY = "first copy", "second copy"


@dataclass(frozen=True)
class Effect:
    """Something that a tool did, as the stub or a relay saw it."""

    name: str
    """Its path, or the name of its MCP tool or GraphQL mutation."""
    key: str | None = None
    """Its idempotency key, if it had one."""
    text: str = ""
    """Its body. A form's fields are written as JSON."""

    @property
    def body(self) -> Any:
        """The body parsed, or None if it is neither JSON nor a form."""
        return jsontext.loads_or(self.text)


class Origin(NamedTuple):
    """Where in a crash test a request came from, when it came."""

    life: int = 0
    """How many harms had been done."""
    sender: str = ""
    """Which start of the agent sent it, if there were several: ``life 2``, ``second copy``."""


class Arrival(NamedTuple):
    """A request for an effect, with what the script says of it. A backend may yet refuse it."""

    effect: Effect
    method: str = "POST"
    query: str = ""
    ignore: Sequence[str] = ()
    repeatable: bool = False
    counts_for: Sequence[str] = ()
    """The script's entries with ``times`` that it fits."""
    life: int = 0
    sender: str = ""
    """These two are its ``Origin``."""

    @property
    def series(self) -> str:
        """Repeatable effects are numbered apart, as a heartbeat would shift the others' numbers."""
        return REPEATABLE if self.repeatable else ""

    def facts(self) -> dict[str, Any]:
        """Those of its event."""
        defaults = self._field_defaults.items()
        given = {key: getattr(self, key) for key, usual in defaults if getattr(self, key) != usual}
        return asdict(self.effect) | given

    @classmethod
    def of(cls, event: dict[str, Any]) -> "Arrival":
        effect = Effect(event["name"], event["key"], event["text"])
        return cls(effect, **{key: event[key] for key in cls._field_defaults if key in event})


class Commit(NamedTuple):
    """A transaction or command that wrote to a store. It holds none of the data."""

    backend: str
    """The name of its variable."""
    statement: str
    """A few words for people, such as ``INSERT INTO checkpoints``."""
    digest: str
    """Of its statements without their values. It is the same for the same code in every run."""

    @property
    def identity(self) -> str:
        return f"{self.backend} {self.digest}"


def counted(events: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The events of effects. One name and one key count once, as at a backend that honours keys."""
    first: dict[object, dict[str, Any]] = {}
    for index, event in enumerate(events):
        if event.get("event") == "effect":
            first.setdefault((event["name"], event["key"]) if event["key"] else index, event)
    return list(first.values())


def effects_in(events: Iterable[dict[str, Any]]) -> list[Effect]:
    return [Arrival.of(event).effect for event in counted(events)]


class Miscount(NamedTuple):
    """A ``times`` that is not met."""

    call: int
    """The first of its script."""
    entry: str
    times: int
    wanted: int

    @property
    def finding(self) -> Finding:
        said = f"{how_often(self.entry, self.times)}, and the script says times: {self.wanted}."
        return {"code": "effect_count", "message": said}


def miscounted(events: Sequence[dict[str, Any]]) -> Iterator[Miscount]:
    """An entry that the next script has too counts on."""
    effects = set(map(id, counted(events)))
    happened: Counter[str] = Counter()
    wanted: dict[str, int] = {}
    call = 0

    def settle(names: Iterable[str]) -> Iterator[Miscount]:
        for name in names:
            if (times := happened.pop(name, 0)) != wanted[name]:
                yield Miscount(call, name, times, wanted[name])

    for event in events:
        if id(event) in effects:
            happened.update(event.get("counts_for", ()))
        elif "awaited" in event:
            following = event.get("times", {})
            yield from settle(name for name in wanted if name not in following)
            wanted, call = following, event["call"]
    yield from settle(wanted)


def how_often(name: str, times: int) -> str:
    return f"The effect {quote(name, 120)} happened {count(times, 'time')}"
