"""Correct agents in any order, with errors and side calls. Each knows what its calls follow."""

from contextlib import closing
from itertools import count

import pytest
from helpers import chat, offering, result, user
from hypothesis import given
from hypothesis import strategies as st

from llmstub import Stub
from llmstub.log.files import Files
from llmstub.log.reader import Log
from llmstub.log.source import LocalSource
from llmstub.trace.trace import Added, Trace, diffs, pairs

RULES = [
    {"when": {"model": "busy"}, "error": "rate_limit", "optional": True},
    {"when": {"contains": "title"}, "reply": "A title", "optional": True},
]
SIDE_CALLS = {
    "without tools": ("You work.", [user("Make a title.")], {}),
    "under another prompt": ("You make a title.", [], {"tools": offering("f")}),
}
ANSWERS = ["tool:f", "reply:Done."]
SCRIPTS = st.one_of(
    st.tuples(st.just("history"), st.lists(st.sampled_from(ANSWERS), max_size=4)),
    st.tuples(st.just("call"), st.lists(st.sampled_from([*ANSWERS, "status:500"]), max_size=12)),
)
KINDS = st.sampled_from(["step", "step", "step", *SIDE_CALLS])
MOVES = st.lists(st.tuples(st.integers(0, 2), KINDS, st.booleans()), min_size=6, max_size=20)


class Conversation:
    def __init__(self, name, task):
        self.name = name
        self.history = [user(task)]
        self.calls = []

    def step(self, server, model, number):
        self.calls.append(number)
        reply = self.ask(server, model, "You work.", [], {"tools": offering("f")})
        if reply.status == 200:
            said = f"{self.name} {number}"
            calls = reply.message.get("tool_calls")
            self.history += [reply.message, result(calls[0]["id"], said) if calls else user(said)]

    def ask(self, server, model, prompt, more, options):
        system = {"role": "system", "content": prompt}
        return chat(server, system, *self.history, *more, model=model, **options)


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """Gives the conversations, and the entries that they left in the log."""
    folder = tmp_path_factory.mktemp("logs")

    def play(script, tasks, moves):
        advance, steps = script
        server.load(*steps, "tool:f", advance=advance, rules=RULES)
        log = Log(LocalSource(Files(folder, server.name))).skip_to_end()
        conversations = list(map(Conversation, "abc", tasks))
        numbers = count(log.counters.calls)
        for index, kind, is_busy in moves:
            conversation, model = conversations[index], "busy" if is_busy else "m"
            if kind == "step":
                conversation.step(server, model, next(numbers))
            elif len(conversation.history) > 1:
                conversation.ask(server, model, *SIDE_CALLS[kind])
                next(numbers)
        return conversations, list(log.read())

    with closing(Stub(dir=folder)) as server:
        yield play


@given(SCRIPTS, MOVES)
def test_each_call_follows_the_last_of_its_conversation(play, script, moves):
    conversations, entries = play(script, ["north", "south", "west"], moves)
    turns = [item.turn for item in Trace().link(entries, []) if isinstance(item, Added)]
    follows = {turn.call: turn.follows and turn.follows.call for turn in turns}
    for each in conversations:
        assert [follows[call] for call in each.calls] == [None, *each.calls][:-1]


@given(SCRIPTS, MOVES)
def test_conversations_with_one_task_are_never_said_to_lose_history(play, script, moves):
    # All go on past the last error, as a start after another's end is taken for a loss.
    to_the_end = [(index, "step", False) for index in (0, 1, 2)] * 6
    _, entries = play(script, ["task"] * 3, moves + to_the_end)
    for diff in diffs(entries, [pair for pair in pairs(entries, []) if pair.shares_history]):
        diff.expect_prefix()
        diff.expect_no_duplicates()
