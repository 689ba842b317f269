"""Turns and twins, on recorded runs. The calls of TwoTurns are: ask, result, ask, result."""

from dataclasses import replace

import pytest
from helpers import user
from known_agents import TASK
from recordings import SCRIPTS, edited_runs, unchanged

from llmstub.core.conversation import Message
from llmstub.crash.placing import Oracle, Placer
from llmstub.crash.run import Placed
from llmstub.log.effects import Origin
from llmstub.script import loader

SECOND_INPUT = "Pay the first once more."


def oracle_of(agent="TwoTurns", edit=unchanged):
    return Oracle(*edited_runs(agent, ["unharmed"], edit))


def placer_after(oracle, asked, ended=None):
    """One whose run has made that many calls, of which all or `ended` have ended."""
    placer = Placer(loader.from_steps(["reply:a"], {}), oracle)
    for call in oracle.run.steps[:asked]:
        placed = call.placed._replace(twin=call.number)
        placer.note(call.number, call.conversation, placed, None, call.entry.stamp)
    placer.ended = set(range(asked if ended is None else ended))
    return placer


def request(oracle, *texts, system=None):
    """The first request, with these texts of the user in place of its task."""
    first = oracle.run.steps[0].conversation
    prompt = first.messages[:1] if system is None else [Message("system", system)]
    return replace(first, messages=[*prompt, *(Message("user", text) for text in texts)])


def located(placer, conversation, sender=""):
    sequence = loader.from_steps(["reply:a"], {}).sequences[-1]
    return placer.locate(conversation, sequence, Origin(life=1, sender=sender)).after


@pytest.mark.parametrize(
    ("agent", "turns"),
    [
        ("TwoTurns", [{0, 1}, {2, 3}]),
        ("PlannerThenWriter", [{0, 1, 2}]),
        ("LongSubAgent", [{0, 1, 2, 3, 4, 5}]),
        ("TwoAlike", [{0, 2, 3}, {1, 4, 5}]),
    ],
)
def test_a_turn_is_all_that_one_input_leads_to(agent, turns):
    assert [turn.numbers for turn in oracle_of(agent).user_turns] == turns


def test_a_reminder_that_ends_every_request_is_no_input():
    oracle = oracle_of(edit=lambda sent: sent.messages.append(user("Be brief.")))
    assert oracle.user_turns[1].inputs == [SECOND_INPUT]


@pytest.mark.parametrize(
    ("asked", "ended", "cancelled", "optional"),
    [
        (0, 0, [0, 1], {0, 1}),
        (2, 1, [0, 1], {0, 1}),
        (2, 2, [0, 1], {0, 1, 2, 3}),
        (3, 2, [2, 3], {2, 3}),
    ],
)
def test_a_cancel_is_of_the_turn_under_way_or_of_either_beside_it(
    asked, ended, cancelled, optional
):
    placer = placer_after(oracle_of(), asked, ended)
    assert (placer.cancel(), placer.optional) == (cancelled, optional)


def test_an_agent_may_not_give_up_a_turn_that_it_has_finished():
    placer = placer_after(oracle_of(), 3, 2)
    placer.let_give_up()
    assert placer.optional == {2, 3}


@pytest.mark.parametrize(
    ("texts", "system", "after"),
    [
        ([SECOND_INPUT], None, 2),
        ([SECOND_INPUT], "", 2),
        ([SECOND_INPUT, "Hurry up."], None, 2),
        ([SECOND_INPUT], "You are a helper.", 0),
        (["Pay attention."], None, 0),
    ],
)
def test_after_a_cancel_the_next_turn_is_known_by_its_input(texts, system, after):
    oracle = oracle_of()
    placer = placer_after(oracle, 1)
    placer.cancel()
    assert located(placer, request(oracle, *texts, system=system)) == after


def test_a_turn_that_has_begun_or_follows_a_finished_one_is_not_skipped_to():
    oracle = oracle_of()
    placer = placer_after(oracle, 3, 2)
    placer.cancel()
    assert located(placer, request(oracle, SECOND_INPUT)) == 0
    placer = placer_after(oracle, 1)
    placer.cancel()
    placer.ended.add(2)
    assert located(placer, request(oracle, SECOND_INPUT)) == 0


@pytest.mark.parametrize(
    ("harm", "sender", "texts", "after"),
    [
        ("cancel", "", ["next"], 2),
        ("cancel", "life 2", ["next"], 0),
        ("cancel", "life 2", ["next", "next"], 2),
        ("cancel", "life 2", ["I was stopped.", "next"], 0),
        ("let_give_up", "", ["next"], 0),
    ],
)
def test_the_same_input_again_is_the_next_turn_only_if_it_cannot_be_a_retry(
    harm, sender, texts, after
):
    def edit(sent):
        sent.messages[:] = [user("next") if m["role"] == "user" else m for m in sent.messages]

    oracle = oracle_of(edit=edit)
    placer = placer_after(oracle, 1)
    getattr(placer, harm)()
    assert located(placer, request(oracle, *texts), sender) == after


def twin_of(placer, conversation, after=0):
    return placer.twin(conversation, Placed(1, "", after)).call.number


def test_of_several_conversations_the_most_similar_is_the_twin():
    oracle = oracle_of("PlannerThenWriter")
    placer = placer_after(oracle, 0)
    assert [twin_of(placer, call.conversation) for call in oracle.run.steps[:2]] == [0, 1]


def test_a_resumed_agent_may_skip_its_summary_or_ask_again_at_the_end():
    oracle = oracle_of("Summary")
    placer, any_request = placer_after(oracle, 2), request(oracle, "task")
    restart, last = oracle.run.steps[2].number, oracle.run.steps[-1].number
    assert twin_of(placer, any_request, after=2) == restart
    assert twin_of(placer, any_request, after=4) == last


def test_a_request_without_the_summary_is_not_placed_after_it():
    oracle = oracle_of("Summary")
    assert twin_of(placer_after(oracle, 2), request(oracle, TASK, "So far: Two are lost.")) == 0


@pytest.mark.parametrize(
    ("summarised", "text", "after"),
    [
        (Placed(1, "", 1), "Two orders are settled.", 1),
        (Placed(1, "", 1), "Nothing.", 0),
        (Placed(0, "", 1), "Two orders are settled.", 0),
        (Placed(1, "helper", 1), "Two orders are settled.", 0),
    ],
)
def test_an_early_summary_counts_if_it_is_its_own_since_the_harm_and_comes_back(
    summarised, text, after
):
    oracle, script = oracle_of("Summary"), loader.from_data(SCRIPTS["Summary"])
    placer = Placer(script, oracle)
    placer.note(5, request(oracle, "Summarise."), summarised, 0, "stamp")
    assert located(placer, request(oracle, TASK, text)) == after


def test_a_summary_does_not_place_a_request_past_steps_that_it_never_got():
    oracle = oracle_of("Summary")
    assert twin_of(placer_after(oracle, 1), oracle.run.steps[2].conversation) == 0


def test_a_start_over_that_is_due_comes_before_an_open_first_call():
    oracle = oracle_of("StartsOverWhenTold")
    placer = placer_after(oracle, 3)
    placer.ended.remove(0)
    assert twin_of(placer, oracle.run.steps[0].conversation) == 3


@pytest.mark.parametrize(
    ("restart", "texts", "twin"),
    [
        ("Refund order 2.", ["Refund order 2."], 3),
        ("Refund order 2.", ["Refund order 1.", "See order 2."], 0),
        ("Refund order 2.", ["Refund order 9."], 0),
        ("Refund order 1. Go on.", ["Refund order 1.", "Go on."], 0),
    ],
)
def test_a_start_over_may_come_sooner_only_with_a_task_of_its_own(restart, texts, twin):
    def edit(sent):
        sent.messages[1] = user(restart if sent.line["call"] == 3 else "Refund order 1.")

    oracle = oracle_of("StartsOverWhenTold", edit)
    assert twin_of(placer_after(oracle, 1), request(oracle, *texts)) == twin
