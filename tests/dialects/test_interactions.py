"""What only Gemini's Interactions API has. The tests that run over every dialect have the rest."""

import pytest
from helpers import codes, send
from interactions_rule_cases import GEMINI_3, configured, image, result, said, steps
from request_models import gaps, of_annotation
from sdks import LOOP, Interactions, plain_and_streamed

PATH = "/v1beta/interactions"
FUNCTION = {"type": "function", "name": "f"}


@plain_and_streamed
@pytest.mark.parametrize("chains", [False, True], ids=["stateless", "chained"])
def test_a_loop_on_gemini_3_is_placed_by_its_history_and_is_one_thread(llmstub, chains, stream):
    llmstub.load(*LOOP, advance="history")
    with Interactions(llmstub.url) as sdk:
        sdk.model, sdk.chains = GEMINI_3, chains
        assert [len(each.calls) for each in sdk.loop(stream)] == [1, 2, 0]
    assert [request.warnings for request in llmstub.requests] == [[], [], []]
    assert (llmstub.diff().partial, llmstub.diff().is_prefix) == (chains, not chains)
    assert llmstub.snapshot().count("sunny") == 4


@pytest.mark.parametrize("call_id", [None, "mine"])
def test_an_id_carries_its_open_calls(shared, call_id):
    shared.load({"tool": "f", "id": call_id}, "reply:a", advance="history")

    def after(previous, *given, **more):
        body = steps(input=list(given), previous_interaction_id=previous["id"], **more)
        answer, logged = send(shared.url + PATH, body), shared.requests[-1]
        return answer, codes(logged.problems), codes(logged.warnings)

    first = send(shared.url + PATH, steps(tools=[FUNCTION])).json
    answered = result(first["steps"][-1]["id"])
    second, *found = after(first, answered)
    assert (second.json["steps"][-1]["content"][0]["text"], found) == ("a", [[], []])
    assert after(first, said())[1:] == ([], ["tool_call_unanswered"])
    assert after(first, result("other"))[1] == []
    assert after(second.json, answered)[1] == ["tool_result_orphaned"]
    assert after(first, answered, store=False)[1] == ["parameters_conflict"]
    unknown, problems, _ = after({"id": first["id"][:-1]}, answered)
    assert (unknown.status, unknown.json["error"]["code"]) == (404, "not_found")
    assert problems == ["previous_response_unknown"]


def test_an_interaction_that_is_not_stored_has_no_id(shared):
    shared.load("reply:a")
    assert "id" not in send(shared.url + PATH, steps(store=False)).json
    events = send(shared.url + PATH, steps(store=False, stream=True)).events
    assert events[0]["interaction"]["id"] == events[-1]["interaction"]["id"] == ""


def test_the_request_says_whether_arguments_come_in_pieces_and_thoughts_have_words(shared):
    shared.load({"reasoning": "Hm.", "tool": "f", "args": {"a": "x" * 10}})

    def deltas(**config):
        body = configured(**config) | {"stream": True, "tools": [FUNCTION]}
        events = send(shared.url + PATH, body).events
        return [event["delta"]["type"] for event in events if "delta" in event]

    assert deltas() == ["thought_summary", "thought_signature", "arguments_delta"]
    assert deltas(thinking_summaries="none", stream_function_call_arguments=True) == [
        "thought_signature",
        *["arguments_delta"] * 2,
    ]


def test_an_interaction_in_the_background_is_fetched_or_cancelled(llmstub):
    llmstub.load("reply:a b", "reply:c")
    with Interactions(llmstub.url) as sdk:
        api = sdk.client.interactions
        first, second = (api.create(model="m", input="hi", background=True) for _ in range(2))
        assert (first.status, api.get(first.id).output_text) == ("in_progress", "a b")
        assert (sdk.assembled(api.get(first.id, stream=True))["id"], sdk.seen) == (first.id, "a b")
        assert api.cancel(second.id).status == api.get(second.id).status == "cancelled"


def test_a_form_of_answer_that_is_not_honoured_is_named(shared):
    shared.load("reply:a")
    assert send(shared.url + PATH, steps(response_format={"type": "image"})).status == 200
    assert codes(shared.requests[-1].warnings) == ["step_not_applicable"]


def test_auto_fills_the_schema_and_bare_content_is_one_message(shared):
    shared.load("auto")
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    wanted = {"type": "text", "mime_type": "application/json", "schema": schema}
    body = steps(input=[image(), *said()["content"]], response_format=wanted)
    assert send(shared.url + PATH, body).json["steps"][0]["content"][0]["text"] == '{"a":1}'
    (message,) = shared.requests[-1].messages
    assert (message.text, message.attachments[0].image_url[:15]) == ("hi", "data:image/png;")


def test_every_demand_of_the_sdks_types_is_made():
    pytest.importorskip("google.genai", "3.12")
    from google.genai.interactions import CreateModelInteraction

    own_steps = ("*_search", "code_execution", "url_context", "google_maps", "mcp_server_tool")
    exempt = {
        "*<UNKNOWN>*": "It is the SDK's stand-in for a kind that it does not know.",
        "*.annotations[]*": "Only the provider makes them.",
        **{
            f"input[]<{tool}_*": "Only the provider's own tools make them."
            for tool in (*own_steps, "retrieval", "processing")
        },
        "*tools[]<[!f]*": "They set up the provider's own tools.",
        "*tools[]<file_search>*": "They set up the provider's own tools.",
        "environment*": "It sets up the provider's own sandbox.",
        "generation_config.*_config[! ]*": "They are for speech and video, which no step makes.",
        "response_format*<[aiv]*": "They are for audio, images and video, which no step makes.",
        "*<function_call>.arguments required": "A call with no arguments may have none.",
        "*<function_result>.result type": "Other clients send any JSON value.",
    }
    shape = of_annotation(CreateModelInteraction)
    assert gaps(shape, PATH, {"model": "m", "input": "a"}, exempt) == []
