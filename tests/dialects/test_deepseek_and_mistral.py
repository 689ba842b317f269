"""The answers and errors of the makers who serve Chat Completions with rules of their own."""

import sys
from pathlib import Path

import openai
import pytest
from helpers import assistant, calling, chat, codes, offering, result, user

from llmstub import reply

MISTRAL, DEEPSEEK = "mistral-large-latest", "deepseek-v4-pro"
AGENT = [sys.executable, Path(__file__).with_name("makers_agent.py")]
CALL = 'tool:f:{"city":"Oslo"}'
STEPS = ["--step", CALL, "--step", CALL, "--step", "reply:Done.", "--allow", "effects_unseen"]


def ask(client, stream, **request):
    if not stream:
        return client.chat.completions.create(**request).choices[0].message
    with client.chat.completions.stream(**request) as events:
        return events.get_final_completion().choices[0].message


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", [MISTRAL, DEEPSEEK])
def test_answers_that_come_back_are_accepted_and_place_the_call(llmstub, model, stream):
    both = {"tools": [{"tool": "f"}, {"tool": "f"}]}
    llmstub.load(CALL, both, CALL, "reply:Done.", advance="history")
    history, call_ids = [user("Go.")], []
    with openai.OpenAI(base_url=f"{llmstub.url}/v1", api_key="k") as client:
        while (
            said := ask(client, stream, model=model, messages=history, tools=offering("f"))
        ).tool_calls:
            call_ids += [call.id for call in said.tool_calls]
            history += [said.to_dict(), *(result(call.id) for call in said.tool_calls)]
    assert (said.content, len(set(call_ids))) == ("Done.", 4)
    llmstub.diff().expect_prefix()
    llmstub.check(all_played=True, fail_on_warning=True)


def test_mistral_has_reasoning_in_its_content_and_only_where_the_model_has_any(shared):
    shared.load(reply("a", reasoning="Hm."), then="loop")
    said = chat(shared, model="magistral-medium-latest").message
    assert [part["type"] for part in said["content"]] == ["thinking", "text"]
    assert chat(shared, user("a"), said, user("b"), model=MISTRAL).text == "a"
    assert shared.requests[1].messages[1].reasoning == "Hm."
    assert codes(shared.requests[1].warnings) == ["step_not_applicable"]


@pytest.mark.parametrize("step", [{"reply": ""}, {"tool": "f", "id": "call_1"}])
def test_mistral_takes_back_an_answer_that_a_script_made_unlike_its_own(shared, step):
    shared.load(step, "reply:a")
    said = chat(shared, model=MISTRAL, tools=offering("f")).message
    after = [result(call["id"]) for call in said["tool_calls"] or ()] or [user("b")]
    assert chat(shared, user("a"), said, *after, model=MISTRAL).status == 200


def test_each_maker_has_its_own_envelope(shared):
    shared.load("reply:a")
    history = user("a"), calling("b"), result("b")
    assert chat(shared, *history, model=DEEPSEEK).json["error"]["code"] == "invalid_request_error"
    assert chat(shared, *history, model=MISTRAL).json | {"message": ""} == {
        "object": "error",
        "message": "",
        "type": "invalid_function_call",
        "param": None,
        "code": "3280",
    }


# editor-code-assistant/eca#231, Gitlawb/openclaude#739, charmbracelet/crush#1590
@pytest.mark.parametrize(
    ("more", "kind", "place"),
    [
        ({"max_completion_tokens": 9}, "extra_forbidden", ["max_completion_tokens"]),
        ({"store": False}, "extra_forbidden", ["store"]),
        # NousResearch/hermes-agent#252, fsndzomga/mistral_rb#2
        ({"reasoning": {}}, "extra_forbidden", ["reasoning"]),
        ({"safe_mode": True}, "extra_forbidden", ["safe_mode"]),
        ({"temperature": 1.6}, "less_than_equal", ["temperature"]),
        ({}, "extra_forbidden", ["messages", 1, "assistant", "reasoning_content"]),
    ],
)
def test_mistral_refuses_a_field_with_a_422(shared, more, kind, place):
    shared.load("reply:a")
    thought = {**assistant("b"), "reasoning_content": "Hm."}
    refused = chat(shared, user("a"), thought, user("c"), model=MISTRAL, **more)
    (detail,) = refused.json["detail"]
    assert (refused.status, detail["type"], detail["loc"]) == (422, kind, ["body", *place])


@pytest.mark.parametrize("model", ["mistral-tiny", "mistral-medium-3-5"])
def test_mistral_refuses_a_users_name(shared, model):
    # Gage-Technologies/mistral-go#3, nomtek/mistralai_client_dart#44
    shared.load("reply:a")
    (detail,) = chat(shared, {**user("a"), "name": "n"}, model=model).json["detail"]
    assert detail["loc"] == ["body", "messages", 0, "user", "name"]


@pytest.mark.parametrize("model", [MISTRAL, DEEPSEEK])
def test_a_correct_agent_passes_a_crash_test(cli, model):
    done = cli("crashtest", *STEPS, "--at", "1:streaming", "--", *AGENT, model)
    assert [point["findings"] for point in done.json["points"]] == [[]]


def test_a_crash_test_knows_an_altered_call_by_its_short_id(cli):
    done = cli("crashtest", *STEPS, "--at", "1:waiting", "--", *AGENT, MISTRAL, "alter", code=1)
    assert "answer_altered" in codes(done.json["points"][0]["findings"])


def test_an_answer_that_a_crash_test_plays_again_has_new_short_ids(cli, tmp_path):
    file = tmp_path / "ids"
    cli("crashtest", *STEPS, "--at", "1:waiting", "--", *AGENT, MISTRAL, "forget", file, code=None)
    unharmed, *_, before_the_kill, after_it, _ = file.read_text().split()
    assert unharmed == before_the_kill != after_it
