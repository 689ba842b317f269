"""The first unharmed run as the oracle: where each call of another run belongs in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from llmstub.core.conversation import Conversation, Message
from llmstub.crash import clocks
from llmstub.crash.context import without_context, without_tagged_context
from llmstub.crash.run import Call, Placed, Run
from llmstub.engine import history
from llmstub.engine.echoes import quotes_answer
from llmstub.log.effects import Origin
from llmstub.script.model import Script, StepSequence
from llmstub.trace.parts import parts_of
from llmstub.trace.turn import Turn

# A system prompt says whom it is for in so many characters. Context comes later.
_ROLE_LENGTH = 100
_HALF_ALIKE = 0.5
_JOINED = 0.99  # An agent may join an unanswered input and the next into one text.


@dataclass(eq=False)
class Place:
    """A call of the first unharmed run that played a step."""

    call: Call
    previous: "Place | None" = None
    """The one before it in its conversation, also across a summary."""
    followers: list["Place"] = field(default_factory=list)
    restarts_at: int = 0
    """If it went on with none of its answers, the position after the last of them."""
    summary: Turn | None = None
    """The side call whose answer it then holds in their place."""

    @property
    def position(self) -> int:
        return self.call.placed.position or 0

    @property
    def summarised_to(self) -> int | None:
        """If it restarts with a summary, the position after the last answer that went into that."""
        return self.call.run.by_number[self.summary.call].placed.after if self.summary else None

    @cached_property
    def words(self) -> set[str]:
        return words_of(self.call.messages, "system", "user")

    def lineage(self) -> Iterator["Place"]:
        """This place, and then each one before it."""
        place: Place | None = self
        while place:
            yield place
            place = place.previous


def words_of(messages: Iterable[Message], *roles: str) -> set[str]:
    parts = (part for message in messages if message.role in roles for part in parts_of(message))
    return {word for part in parts for word in part.text.split()}


@dataclass(eq=False)
class UserTurn:
    """The calls that one input of the user leads to, with those of sub-agents and later stages."""

    places: list[Place] = field(default_factory=list)

    @property
    def numbers(self) -> set[int]:
        return {place.call.number for place in self.places}

    @property
    def first(self) -> Place:
        return self.places[0]

    def has_role_of(self, place: Place) -> bool:
        """Whether a new conversation is for the next input, and not a stage, such as a writer."""
        return _role_of(place.call) in (_role_of(each.call) for each in self.places)

    @cached_property
    def inputs(self) -> list[str]:
        """What the user said to begin it, without a reminder that ends every request."""
        texts = closing_texts(self.first.call.conversation.messages)
        others = [*self.first.followers, *filter(None, [self.first.previous])]
        reminders = {text for each in others for text in closing_texts(each.call.messages)}
        return [text for text in texts if text not in reminders] or texts

    def likeness(self, text: str) -> tuple[float, float]:
        """How near a text is to its input: with no regard to times, and then exactly."""
        return max((_likeness(own, text) for own in self.inputs), default=(0, 0))

    def may_begin(self, conversation: Conversation, agent: str) -> bool:
        """A request with another system prompt is a sub-agent's, whatever it asks."""
        ours, theirs = _system_of(self.first.call.messages), _system_of(conversation.messages)
        return self.first.call.placed.agent == agent and (ours == theirs or not (ours and theirs))


def closing_texts(messages: Sequence[Message]) -> list[str]:
    """The user's texts after the latest answer."""
    closing = list(takewhile(lambda message: message.role != "assistant", reversed(messages)))
    parts = (part for message in reversed(closing) for part in parts_of(message))
    return [part.text for part in parts if part.role == "user"]


def _likeness(own: str, text: str) -> tuple[float, float]:
    own, text = without_tagged_context(own), without_tagged_context(text)
    timeless = _overlap(set(clocks.timeless(own).split()), set(clocks.timeless(text).split()))
    is_joined = bool(own.strip()) and own in text
    return max(timeless, is_joined * _JOINED), _overlap(set(own.split()), set(text.split()))


def _overlap(ours: set[str], theirs: set[str]) -> float:
    return len(ours & theirs) / max(1, len(ours | theirs))


def _system_of(messages: Iterable[Message]) -> str:
    texts = (message.text for message in messages if message.role == "system")
    return without_context(" ".join(texts))[:_ROLE_LENGTH]


def _role_of(call: Call) -> tuple[str, str]:
    return call.placed.agent, _system_of(call.messages)


class Oracle:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.places: dict[int, Place] = {}
        """By their calls' numbers."""
        self.by_agent: dict[str, list[Place]] = defaultdict(list)
        for call in run.steps:
            place = self.places[call.number] = Place(call)
            self._link(place)
            self.by_agent[call.placed.agent].append(place)

    def conversation_of(self, place: Place) -> list[Place]:
        *_, root = place.lineage()
        places = [root]
        for each in places:
            places += each.followers
        return places

    def caller_of(self, place: Place) -> Place | None:
        """The call whose tool ran all through this one's conversation, as for a sub-agent."""
        numbers = [each.call.number for each in self.conversation_of(place)]
        for parent in reversed(self.places.values()):
            is_tool_step = parent.call.turn.answer.calls and parent.followers
            is_before = is_tool_step and parent.call.number < min(numbers)
            if is_before and parent.followers[0].call.number > max(numbers):
                return parent
        return None

    @cached_property
    def user_turns(self) -> list[UserTurn]:
        """In the order in which they begin."""
        turns: list[UserTurn] = []
        turn_of: dict[Place, UserTurn] = {}
        for place in self.places.values():
            if place.previous:
                is_next = place.previous.call.ends_turn and not self.caller_of(place)
                own = None if is_next else turn_of[place.previous]
            elif caller := self.caller_of(place):
                own = turn_of[caller]
            else:
                own = turns[-1] if turns and not turns[-1].has_role_of(place) else None
            if own is None:
                turns.append(own := UserTurn())
            own.places.append(place)
            turn_of[place] = own
        return turns

    def _link(self, place: Place) -> None:
        turn = place.call.turn
        # After a summary or a refusal, an agent may go on with none of its answers.
        is_restart = turn.restarts_from is not None and not place.call.placed.after
        before = turn.restarts_from if is_restart else turn.follows
        while before and before.call not in self.places:
            before = before.follows
        if before is None:
            return
        previous = place.previous = self.places[before.call]
        previous.followers.append(place)
        if is_restart:
            place.restarts_at, place.summary = previous.position + 1, turn.summary
        elif not place.call.placed.after:  # It retries a call that failed.
            place.restarts_at, place.summary = previous.restarts_at, previous.summary


class _Summary(NamedTuple):
    number: int
    placed: Placed
    rule: int
    words: set[str]


class Placer:
    """Places the calls of one run as they come. With no oracle, it is the first unharmed run."""

    def __init__(self, script: Script, oracle: Oracle | None, earlier_plays: int = 0) -> None:
        self.earlier_plays = earlier_plays
        """With any, its answers get other ids than those of the first unharmed run."""
        self._script = script
        self._oracle = oracle
        self.has_oracle = oracle is not None
        self.plays: Counter[tuple[str, int | None]] = Counter()
        """How often each agent has played each position."""
        self.ended: set[int | None] = set()
        """The twins of the calls that have run their course with no harm done to them."""
        self.optional: set[int] = set()
        """The unharmed calls that it need not make after its harm, or keep the answers of."""
        self._is_cancelled = False
        self._asked: set[int | None] = set()
        self._summaries: list[_Summary] = []
        self._words: dict[str, set[str]] = {}
        """By an answer's stamp, what the user had said by then."""

    # The turns that a harm cuts short

    @property
    def _turns(self) -> list[UserTurn]:
        return self._oracle.user_turns if self._oracle else []

    @property
    def has_ended(self) -> bool:
        """Whether the last turn has had its last answer."""
        return self._turns[-1].places[-1].call.number in self.ended

    def cancel(self) -> list[int]:
        """Make the turns under way optional. Returns the calls of those that are surely so."""
        self._is_cancelled = True
        begun = [turn for turn in self._turns if turn.numbers & self._asked] or self._turns[:1]
        under_way = [turn for turn in begun if not turn.numbers <= self.ended]
        # Between two turns, it may be ending the one or beginning the other.
        either = self._turns[self._turns.index(begun[-1]) :][:2]
        self.optional = {number for turn in under_way or either for number in turn.numbers}
        return sorted(number for turn in under_way or either[:1] for number in turn.numbers)

    def let_give_up(self) -> None:
        unfinished = (turn for turn in self._turns if not turn.numbers <= self.ended)
        self.optional = {number for turn in unfinished for number in turn.numbers}

    def _later_turn(
        self, conversation: Conversation, agent: str, origin: Origin
    ) -> UserTurn | None:
        """The turn that a request begins, if it has gone on past one that it left."""
        for text in reversed(closing_texts(conversation.messages)):
            likeness = {turn: turn.likeness(text) for turn in self._turns}
            best = max(likeness.values())
            if best[0] <= _HALF_ALIKE:
                continue
            alike = [turn for turn in self._turns if likeness[turn] == best]
            later = (turn for turn in alike if self._is_next(turn))
            turn = next((turn for turn in later if turn.may_begin(conversation, agent)), None)
            if turn is None or turn is alike[0]:
                return turn
            # The user has said the same twice. It is the second time if the first is still there,
            # or if the process that was told to stop says it.
            times, wanted = (_times_said(each, text) for each in (conversation, turn.first.call))
            return turn if times >= wanted or (self._is_cancelled and not origin.sender) else None
        return None

    def _is_next(self, turn: UserTurn) -> bool:
        previous, is_open = turn.first.previous, turn.first.call.number not in self.ended
        return previous is not None and previous.call.number in self.optional and is_open

    # One call

    def locate(self, conversation: Conversation, sequence: StepSequence, origin: Origin) -> Placed:
        """Where a call stands, going by the answers that it carries."""
        after = history.position_after_answers(sequence, conversation) or 0
        if self.optional and (turn := self._later_turn(conversation, sequence.agent, origin)):
            after = max(after, turn.first.call.placed.after)
        placed = Placed(origin.life, sequence.agent, after, sender=origin.sender)
        summary = None if placed.after else self._early_summary(conversation, sequence.agent)
        return (
            placed._replace(after=summary.placed.after, summary=summary.number)
            if summary
            else placed
        )

    def _early_summary(self, conversation: Conversation, agent: str) -> _Summary | None:
        """The call that got the summary in this request, if the unharmed run made none there.

        What an agent adds when it resumes can fill its window sooner.
        """
        for summary in reversed(self._summaries):
            is_own = summary.placed.agent == agent
            if is_own and history.quotes_rule(self._script, summary.rule, conversation):
                is_usual = any(
                    summary.placed.after in (place.restarts_at, place.summarised_to)
                    for place in self._places_of(agent)
                )
                return None if is_usual else summary
        return None

    def _places_of(self, agent: str) -> list[Place]:
        return self._oracle.by_agent[agent] if self._oracle else []

    def twin(self, conversation: Conversation, placed: Placed) -> Place | None:
        """The unharmed call whose step a call gets."""
        own = self._places_of(placed.agent)
        found = [place for place in own if place.call.placed.after == placed.after]
        if not placed.after:
            ended = (place.position for place in own if place.call.number in self.ended)
            reached = max(ended, default=-1) + 1
            found = [place for place in found if _may_restart(place, conversation, reached)]
        elif not found:
            # A resumed agent may skip its summary, or ask once more after the last answer.
            found = [place for place in own if place.restarts_at == placed.after]
            found = found or [place for place in own if place.position == placed.after - 1]
        if len(found) > 1:
            words = self._user_words(conversation, placed) | words_of(
                conversation.messages, "system"
            )
            found = _most_similar(found, words)
        latest_restart = max((place.restarts_at for place in found), default=0)
        found = [place for place in found if place.restarts_at == latest_restart]
        open_places = [place for place in found if place.call.number not in self.ended]
        return next(iter(open_places or found[-1:]), None)

    def note(
        self, number: int, conversation: Conversation, placed: Placed, rule: int | None, stamp: str
    ) -> None:
        """Take in a call that has been logged."""
        self.plays[placed.agent, placed.position] += 1
        self._asked.add(placed.twin)
        words = self._words[stamp] = self._user_words(conversation, placed)
        if rule is not None and placed.life and placed.after:
            self._summaries.append(_Summary(number, placed, rule, words))

    def _user_words(self, conversation: Conversation, placed: Placed) -> set[str]:
        """Also those that the provider holds, or that a summary stands for."""
        words = words_of(conversation.messages, "user")
        for stamp, held in self._words.items() if conversation.previous_id else ():
            if stamp and stamp in conversation.previous_id:
                words |= held
        return words.union(
            *(each.words for each in self._summaries if each.number == placed.summary)
        )


def _times_said(request: Conversation | Call, text: str) -> int:
    parts = (part for message in request.messages for part in parts_of(message))
    return sum(part.role == "user" and part.text == text for part in parts)


def _may_restart(place: Place, conversation: Conversation, reached: int) -> bool:
    is_due = place.restarts_at <= reached
    if summary := place.summary:
        return is_due and quotes_answer(conversation, summary.step, summary.answer)
    return is_due or _has_its_new_task(place, conversation)


def _has_its_new_task(place: Place, conversation: Conversation) -> bool:
    """Whether the agent gave one task up for another there, and a request has the other."""
    *_, root = place.lineage()
    old, new, ours = (
        {clocks.timeless(word) for word in words_of(request.messages, "user")}
        for request in (root.call, place.call, conversation)
    )
    dropped, added = old - new, new - old
    return bool(dropped) and ours.isdisjoint(dropped) and not ours.isdisjoint(added)


def _most_similar(places: Sequence[Place], words: set[str]) -> list[Place]:
    """Those whose system and user parts share the most words with a request's."""
    scores = [_overlap(words, place.words) for place in places]
    best = max(scores)
    return [place for place, score in zip(places, scores, strict=True) if score == best]
