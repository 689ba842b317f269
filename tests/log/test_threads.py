"""Which call follows which, where more than one could."""

import pytest
from helpers import assistant, begin, chat, chat_body, offering, result, send

from llmstub import tool
from llmstub.log.effects import SECOND_COPY
from llmstub.log.entry import LogEntry
from llmstub.trace.trace import Added, Pair, Trace, pairs

SUB_AGENT = {"sub": {"when": {"contains": "other"}, "steps": ["reply:s"]}}
SUMMARY = {"when": {"contains": "Summarise"}, "reply": "Two orders are settled."}
LONG = ["task", assistant("a"), "long " * 200]


def entries(cli):
    return [LogEntry.decode(line) for line in cli.log().read_bytes().splitlines()]


def turns(cli, *events):
    items = Trace().read(entries(cli), list(events))
    return [item.turn for item in items if isinstance(item, Added)]


def follows(cli, *events):
    return [turn.follows and turn.follows.call for turn in turns(cli, *events)]


def test_a_call_that_a_rule_failed_is_what_its_retry_follows(cli, stub):
    server = stub("reply:a", rules=[{"when": {"contains": "task"}, "error": "rate_limit"}])
    chat(server, "task")
    chat(server, "task")
    assert follows(cli) == [None, 0]


def test_a_side_call_follows_only_a_call_that_it_holds_whole(cli, stub):
    server = stub("reply:a", rules=[SUMMARY])
    chat(server, "context", "task")
    chat(server, "task", assistant("a"), "Summarise.")
    chat(server, "context", "task", assistant("a"), "Summarise.")
    assert follows(cli) == [None, None, 0]


def test_after_a_kill_the_system_prompt_is_enough_to_go_on(cli, stub):
    server = stub("reply:a")
    system = {"role": "system", "content": "Be brief."}
    chat(server, system, "task")
    chat(server, system, assistant("I was interrupted."), "Continue.")
    assert follows(cli) == [None, None]
    assert follows(cli, {"event": "kill", "call": 1}) == [None, 0]


def test_a_summary_belongs_only_to_the_next_step(cli, stub):
    server = stub("reply:a", rules=[SUMMARY])
    chat(server, "task")
    chat(server, "Summarise.")
    chat(server, SUMMARY["reply"])
    chat(server, SUMMARY["reply"], assistant("a"), "more")
    assert [turn.summary and turn.summary.call for turn in turns(cli)] == [None, None, 1, None]


def test_a_step_after_a_refusal_may_restart_only_its_own_agent(cli, stub):
    server = stub("reply:a", agents=SUB_AGENT, context_window=100)
    chat(server, "task")
    chat(server, "other")
    assert chat(server, "task", assistant("a"), "long " * 200).status == 400
    for task in ("other", "in brief", "anew"):
        chat(server, task)
    found = [turn.restarts_from and turn.restarts_from.call for turn in turns(cli)]
    assert found == [None, None, None, None, 0, None]


def test_a_restart_is_of_its_own_conversation_though_another_played_the_last_step(cli, stub):
    server = stub("reply:a", context_window=100)
    chat(server, "task"), chat(server, *LONG), chat(server, "other"), chat(server, "task")
    assert turns(cli)[-1].restarts_from.call == 0


def test_a_refusal_counts_though_the_system_prompt_has_changed(cli, stub):
    server = stub("reply:a", rules=[{"when": {"contains": "long"}, "error": "context_length"}])
    for todo, messages in (("read", ["task"]), ("write", LONG), ("test", ["task"])):
        chat(server, {"role": "system", "content": f"To do: {todo}"}, *messages)
    assert turns(cli)[-1].restarts_from.call == 0


SUMMARY_FAILS = {"when": {"contains": "Summarise"}, "error": "overloaded"}


@pytest.mark.parametrize(
    ("second", "options", "restarts_from"),
    [
        ("reply:b", {"context_window": 100}, 0),
        ("reply:b", {"rules": [{"when": {"contains": "long"}, "error": "context_length"}]}, 0),
        ("error:context_length", {}, 2),
        ("status:413", {}, 2),
        ("error:overloaded", {}, None),
        ("reply:b", {}, None),
    ],
)
def test_a_refusal_counts_however_it_was_scripted(cli, stub, second, options, restarts_from):
    rules = [SUMMARY_FAILS, *options.get("rules", ())]
    server = stub("reply:a", second, "reply:c", **options | {"rules": rules})
    for messages in (["task"], ["task", assistant("a"), "Summarise."], LONG, ["task"]):
        chat(server, *messages)
    before = turns(cli)[-1].restarts_from
    assert (before and before.call) == restarts_from


def test_a_failed_call_was_a_side_call_if_a_rule_answers_its_retry(cli, stub):
    server = stub("reply:a", rules=[SUMMARY_FAILS | {"times": 2}, SUMMARY])
    chat(server, "task")
    for last in ("Summarise.", "Summarise.", "Summarise.", "More?"):
        chat(server, "task", assistant("a"), last)
    assert follows(cli) == [None, 0, 1, 2, 0]
    assert [change.mark for change in turns(cli)[-1].changes] == ["added"]


def test_what_a_retry_loses_after_a_rules_error_is_shown(cli, stub):
    server = stub("reply:a", rules=[{"when": {"contains": "metric"}, "error": "rate_limit"}])
    chat(server, "task")
    chat(server, "task", assistant("a"), "More.", "Use metric units.")
    chat(server, "task", assistant("a"), "More.")
    assert [change.mark for change in turns(cli)[-1].changes] == ["lost"]


@pytest.mark.parametrize(
    "prompts",
    [
        ("You plan. It is 12:00.", "You help. It is 12:00.", "You plan. It is 12:01."),
        ("Plan. Tries: 1", "Help. Tries: 1", "Plan. Tries: 2"),
        ("Plan. Id: 9f1c-ab07", "Help. Id: 77e0-d3d2", "Plan. Id: c4be-105a"),
    ],
)
def test_another_agent_is_no_retry_of_a_call_that_a_rule_failed(cli, stub, prompts):
    server = stub("reply:a", rules=[{"times": 1, "error": "rate_limit"}])
    for prompt in prompts:
        chat(server, {"role": "system", "content": prompt}, "task")
    assert follows(cli) == [None, None, 0]


def test_a_refused_retry_is_no_reason_to_restart(cli, stub):
    server = stub("error:overloaded", "reply:a", context_window=100)
    for messages in (["task"], ["task", "long " * 200], ["task"]):
        chat(server, *messages)
    assert follows(cli) == [None, 0, 1]
    assert turns(cli)[2].restarts_from is None


def test_a_new_task_after_another_agents_call_has_lost_no_history(cli, stub):
    server = stub("reply:a", agents=SUB_AGENT)
    for task in ("north", "other", "south"):
        chat(server, task)
    assert pairs(entries(cli), []) == [Pair(0, 2, shares_history=False)]


def test_an_answer_that_broke_off_is_not_dropped(cli, stub):
    server = stub({"reply": "a", "fault": "malformed"}, "reply:b")
    for count in (1, 2, 3):
        chat(server, *["one", "two", "three"][:count])
    assert [turn.drops_answer for turn in turns(cli)] == [False, False, True]


def test_another_task_is_no_retry_of_a_call_that_failed(cli, stub):
    server = stub("error:overloaded", "reply:a")
    chat(server, "north")
    chat(server, "south")
    assert follows(cli) == [None, None]


def test_a_call_may_be_sent_again_once_its_client_has_left(cli, stub):
    server = stub("hang:300", "reply:a")
    with begin(server, chat_body("task")):
        server.wait_for()
        chat(server, "task")
    assert follows(cli) == [None, None]
    assert follows(cli, {"event": "ended", "call": 0, "how": "client_left"}) == [None, 0]


@pytest.mark.parametrize(("first", "before"), [("reply:a", None), ("error:overloaded", 0)])
def test_another_question_after_the_same_examples_follows_only_a_failure(cli, stub, first, before):
    server = stub(first, "reply:b")
    for question in ("north", "south"):
        chat(server, "example", assistant("answer"), question)
    assert follows(cli) == [None, before]


def test_a_history_with_its_start_cut_off_goes_on_by_what_is_left(cli, stub):
    server = stub("reply:a")
    chat(server, "one", assistant("a"), "two")
    chat(server, "two", assistant("b"), "three")
    assert follows(cli) == [None, 0]


def test_mistrals_short_ids_tell_alike_conversations_apart(cli, stub):
    server = stub(tool("f", {"n": 1}), tool("f", {"n": 2}), "reply:a")
    more = {"model": "mistral-large-latest", "tools": offering("f")}
    answers = [chat(server, "task", **more).message for _ in range(2)]
    for answer in answers:
        chat(server, "task", answer, result(answer["tool_calls"][0]["id"]), **more)
    assert follows(cli) == [None, None, 0, 1]


def test_a_refused_call_belongs_to_a_named_agent_and_so_does_the_next(cli, stub):
    server = stub("reply:a", agents=SUB_AGENT, context_window=100)
    for last in ([], [assistant("s"), "long " * 200], [assistant("s"), "short"]):
        chat(server, "other", *last)
    assert follows(cli) == [None, 0, 1]


def test_an_answer_is_dropped_only_by_a_call_that_adds_to_the_history_without_it(cli, stub):
    server = stub(tool("f"))
    examples = ["example", assistant("answer")]
    for messages in (["one"], ["one"], ["one", "two"], ["two", "three"]):
        chat(server, *examples, *messages, tools=offering("f"))
    found = [(turn.is_retry, turn.drops_answer) for turn in turns(cli)]
    assert found == [(False, False), (True, False), (False, True), (False, False)]


def test_a_call_that_only_loses_a_message_is_no_retry(cli, stub):
    server = stub("reply:a")
    chat(server, "one", assistant("a"), "two", "three")
    chat(server, "one", assistant("a"), "two")
    assert (follows(cli), turns(cli)[1].is_retry) == ([None, 0], False)


def test_a_side_call_is_no_summary_unless_its_answer_comes_back(cli, stub):
    server = stub("reply:a", rules=[SUMMARY])
    for text in ("task", "Summarise.", "another task"):
        chat(server, text)
    assert turns(cli)[-1].restarts_from is None


def test_after_a_kill_an_answered_call_may_be_sent_again(cli, stub):
    server = stub("reply:a")
    for _ in range(2):
        chat(server, "example", assistant("answer"), "task")
    chat(server, "example", assistant("answer"), "Continue.")
    chat(server, "example")
    assert follows(cli)[2:] == [None, None]
    assert follows(cli, {"event": "kill", "call": 2})[2] == 1
    assert follows(cli, {"event": "kill", "call": 3})[3] == 2


def test_after_a_kill_another_system_prompt_is_another_conversation(cli, stub):
    server = stub("reply:a")
    chat(server, {"role": "system", "content": "Plan."}, "task")
    chat(server, {"role": "system", "content": "Write."}, assistant("b"), "Continue.")
    assert follows(cli, {"event": "kill", "call": 1}) == [None, None]


def test_a_call_that_hangs_stays_open_when_the_next_comes(cli, stub):
    server = stub("hang:300", "reply:a")
    with begin(server, chat_body("task")):
        server.wait_for()
        chat(server, "task")
        assert turns(cli)[0].is_open


def test_a_result_for_a_call_is_paired_only_once(cli, stub):
    server = stub(tool("f"), "reply:a")
    answer = chat(server, "task", tools=offering("f")).message
    for text in ("first", "second"):
        chat(server, "task", answer, result(answer["tool_calls"][0]["id"], text))
    first, _, last = turns(cli)
    assert (first.made_calls[0].result.text, last.changes[0].is_paired) == ("first", False)


def test_two_alike_calls_of_one_answer_each_get_their_own_result(cli, stub):
    server = stub({"tools": [tool("f"), tool("f")]}, "reply:a")
    answer = chat(server, "task", tools=offering("f")).message
    results = [result(call["id"], str(n)) for n, call in enumerate(answer["tool_calls"])]
    chat(server, "task", answer, *results)
    assert [made.result.text for made in turns(cli)[0].made_calls] == ["0", "1"]


def test_a_retry_that_repeats_a_message_is_not_the_same_call(cli, stub):
    server = stub("error:overloaded", "reply:a")
    chat(server, "task"), chat(server, "task", "task")
    assert (follows(cli), turns(cli)[1].is_retry) == ([None, 0], False)


def test_an_answer_that_the_provider_holds_is_not_dropped(cli, stub):
    url, body = f"{stub('reply:a').url}/v1/responses", {"model": "m", "input": "a"}
    send(url, body | {"previous_response_id": send(url, body).json["id"]})
    last = turns(cli)[1]
    assert (last.follows.call, last.drops_answer, last.only_appends) == (0, False, True)


def test_only_so_many_conversations_are_remembered(cli, stub):
    server = stub("reply:a")
    for number in range(257):
        chat(server, f"task {number}")
    chat(server, "task 1", assistant("a"), "one"), chat(server, "task 0", assistant("b"), "two")
    assert follows(cli)[-2:] == [1, None]


def test_a_retry_is_not_drawn_to_a_conversation_that_has_the_same_ids(cli, stub):
    busy = {"when": {"model": "busy"}, "error": "rate_limit"}
    server, more = stub("tool:f", advance="history", rules=[busy]), {"tools": offering("f")}
    answer = chat(server, "north", **more).message
    history = ["north", answer, result(answer["tool_calls"][0]["id"])]
    chat(server, "south", **more)
    for model in ("busy", "busy", "m"):
        chat(server, *history, model=model, **more)
    assert follows(cli) == [None, None, 0, 2, 3]


def test_a_side_call_beside_a_failed_call_leaves_it_the_last_of_its_conversation(cli, stub):
    server = stub("reply:a", rules=[SUMMARY, {"when": {"model": "busy"}, "error": "rate_limit"}])
    chat(server, "task")
    history = ["task", assistant("a"), "more"]
    chat(server, *history, model="busy"), chat(server, *history, "Summarise.")
    chat(server, *history)
    assert follows(cli) == [None, 0, 1, 1]


def test_a_summary_is_still_that_of_the_next_step_after_a_refusal(cli, stub):
    server = stub("reply:a", rules=[SUMMARY], context_window=100)
    for text in ("task", "Summarise.", "long " * 200, SUMMARY["reply"]):
        chat(server, text)
    assert turns(cli)[-1].restarts_from.call == 0


def test_a_refused_call_has_no_ids_that_another_conversation_could_hold(cli, stub):
    server = stub("reply:a", context_window=100)
    chat(server, "long " * 200), chat(server, "other", assistant("b"), "more")
    assert follows(cli) == [None, None]


def test_a_steps_error_is_retried_under_any_system_prompt(cli, stub):
    server = stub("error:overloaded", "reply:a")
    for prompt in ("You have three tries.", "You have two tries."):
        chat(server, {"role": "system", "content": prompt}, "task")
    assert follows(cli) == [None, 0]


@pytest.mark.parametrize("history", [[], [assistant("a"), "more"]])
def test_a_task_is_sent_again_if_its_client_left_a_slow_answer(cli, stub, history):
    server = stub("reply:a")
    chat(server, "task", *history), chat(server, "task")
    assert follows(cli, {"event": "ended", "call": 0, "how": "client_left"}) == [None, 0]


def test_each_of_two_copies_goes_on_from_its_own_call(cli, stub):
    server = stub("reply:a")
    chat(server, "task"), chat(server, "task"), chat(server, "task", assistant("a"), "more")
    logged = entries(cli)
    logged[1].placed = {"sender": SECOND_COPY}
    assert list(Trace().link(logged, []))[-1].turn.follows.call == 0
