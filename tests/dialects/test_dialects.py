"""One script, every dialect, through the official SDKs."""

import json
import math

import pytest
from cloud_and_ollama_sdks import ALL_SDKS, each_sdk
from helpers import CHAT, calling, chat, chat_body, offering, result, send, user
from hypothesis import given
from pydantic import TypeAdapter
from sdks import LOOP, SDKS, call, each_dialect, plain_and_streamed, simplest
from strategies import answers

from llmstub import Stub


@each_sdk
@plain_and_streamed
@pytest.mark.parametrize("advance", ["call", "turn", "history"])
def test_a_tool_loop_runs_under_strict_with_no_warning(llmstub, dialect, stream, advance):
    llmstub.load(*LOOP, strict=True, advance=advance)
    with ALL_SDKS[dialect](llmstub.url) as sdk:
        said = sdk.loop(stream)
    assert [(s.reasoning, s.calls, s.text) for s in said] == [
        ("One city first.", [("weather", {"city": "Oslo"})], ""),
        ("", [("weather", {"city": "Lima"}), ("weather", {"city": "Åre"})], ""),
        ("", [], "All sunny. ☀️"),
    ]
    assert [request.warnings for request in llmstub.requests] == [[], [], []]
    last = llmstub.wait_for(
        count=2, role="tool", latest=True, contains="sunny", offers_tool="weather"
    )
    assert [(m.role, m.text, [c.args["city"] for c in m.tool_calls]) for m in last.messages] == [
        ("user", "hello", []),
        ("assistant", "", ["Oslo"]),
        ("tool", "sunny", []),
        ("assistant", "", ["Lima", "Åre"]),
        ("tool", "sunny", []),
        ("tool", "sunny", []),
    ]
    llmstub.diff().expect_prefix()


@each_sdk
def test_a_stream_put_back_together_equals_the_plain_answer(shared, dialect):
    with ALL_SDKS[dialect](shared.url) as sdk:

        @given(answers)
        def holds(step):
            said = []
            for stream in (False, True):
                shared.load(step)
                del sdk.history[1:]
                said.append(sdk.ask(stream))
            calls = [step] if "tool" in step else step.get("tools", [])
            assert said[0] == said[1]
            assert said[0][:3] == (
                step.get("reply", ""),
                step.get("reasoning", ""),
                [("weather", call["args"]) for call in calls],
            )
            assert said[0].usage == tuple(step.get("usage", (10, 5)))

        holds()


def _types(dialect, stream):
    if dialect == "interactions":
        pytest.importorskip("google.genai", "3.12")
        from google.genai.interactions import Interaction, InteractionSSEEvent

        return InteractionSSEEvent if stream else Interaction
    from anthropic.types import Message, RawMessageStreamEvent
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletion, ChatCompletionChunk
    from openai.types.responses import Response, ResponseStreamEvent

    return {
        "chat": (ChatCompletion, ChatCompletionChunk),
        "responses": (Response, ResponseStreamEvent),
        "anthropic": (Message, RawMessageStreamEvent),
        "gemini": (GenerateContentResponse, GenerateContentResponse),
    }[dialect][stream]


@each_dialect
@plain_and_streamed
def test_every_body_and_event_is_valid_against_the_sdks_types(shared, dialect, stream):
    adapter = TypeAdapter(_types(dialect, stream))
    usage = {"prompt": 9, "completion": 8, "cached": 2, "reasoning": 3}
    more = [
        {"refusal": "No."},
        {"json": [1]},
        {"hang": 0},
        {"reply": "a", "usage": usage},
    ]
    more += [{"reply": "a b", "finish_reason": why} for why in ("length", "content_filter")]
    for step in LOOP + more:
        shared.load(step)
        reply = call(shared, dialect, stream)
        values = reply.events if stream else [reply.json]
        assert values
        for value in values:
            if value != {"type": "ping"}:  # The SDK drops it before it is typed.
                adapter.validate_json(json.dumps(value))


@pytest.mark.parametrize(
    ("dialect", "endings"),
    [
        ("chat", ["length", "content_filter"]),
        ("responses", ["incomplete", "incomplete"]),
        ("anthropic", ["max_tokens", "refusal"]),
        ("gemini", ["MAX_TOKENS", "SAFETY"]),
        ("interactions", ["incomplete", "failed"]),
    ],
)
def test_finish_reason_is_the_dialects_own_word(llmstub, dialect, endings):
    llmstub.load(*({"reply": "a", "finish_reason": why} for why in ("length", "content_filter")))
    with SDKS[dialect](llmstub.url) as sdk:
        assert [sdk.ask(False).ending for _ in endings] == endings


@each_dialect
@plain_and_streamed
def test_two_runs_give_the_same_bytes_whatever_the_prompt_says(dialect, stream):
    runs = []
    for date in ("2026-01-01", "2031-07-09"):
        with Stub(*LOOP, allow=["tool_not_offered"]) as stub:
            runs.append([call(stub, dialect, stream, f"Today is {date}") for _ in LOOP])
    assert runs[0] == runs[1]
    assert len({reply.body for reply in runs[0]}) == 3


def test_the_seed_changes_the_ids(shared):
    ids = set()
    for seed in (0, 1):
        shared.load("reply:a", seed=seed)
        ids.add(chat(shared).json["id"])
    assert len(ids) == 2


@pytest.mark.parametrize("kept", [100, 2], ids=["whole history", "trimmed history"])
def test_no_tool_call_id_comes_twice_across_swaps_and_restarts(kept):
    history, ids = [], []
    for _ in range(3):
        with Stub() as stub:
            for _ in range(3):
                stub.load("tool:f", allow=["tool_not_offered"])
                ids.append(chat(stub, "go", *history[-kept:]).message["tool_calls"][0]["id"])
                history += [calling(ids[-1]), result(ids[-1])]
    assert len(set(ids)) == 9
    assert max(map(len, ids)) <= 40


def test_n_choices_each_have_their_own_call_ids(llmstub):
    llmstub.load("tool:f")
    choices = chat(llmstub, n=3, tools=offering("f")).json["choices"]
    assert [choice["index"] for choice in choices] == [0, 1, 2]
    assert len({choice["message"]["tool_calls"][0]["id"] for choice in choices}) == 3


def test_a_stream_has_usage_only_if_asked(llmstub):
    assert all("usage" not in event for event in chat(llmstub, stream=True).events)
    last = chat(llmstub, stream=True, stream_options={"include_usage": True}).events[-1]
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 15)


def test_chunks_are_the_exact_pieces(llmstub):
    llmstub.load({"chunks": ["He", "", "llo w", "orld"]})
    deltas = [event["choices"][0]["delta"] for event in chat(llmstub, stream=True).events]
    assert [delta["content"] for delta in deltas[1:-1]] == ["He", "", "llo w", "orld"]
    assert chat(llmstub).text == "Hello world"


@pytest.mark.parametrize(
    "path",
    [
        "/chat/completions",
        "/api/v1/chat/completions",
        "//v1/chat/completions",
        CHAT + "/",
    ],
)
def test_routes_match_by_their_ending(llmstub, path):
    assert send(llmstub.url + path, chat_body()).text == "stub reply"


def test_azure_takes_the_model_from_the_deployment(llmstub):
    from openai import AzureOpenAI

    with AzureOpenAI(api_version="2024-10-21") as client:
        answer = client.chat.completions.create(model="mine", messages=[user("hi")])
    assert (answer.model, llmstub.wait_for().path) == (
        "mine",
        "/openai/deployments/mine/chat/completions",
    )


@pytest.mark.parametrize(
    ("dialect", "key", "name"),
    [
        ("chat", "id", "qa-stub"),
        ("anthropic", "display_name", "qa-stub"),
        ("gemini", "name", "models/qa-stub"),
    ],
)
def test_the_model_list_is_in_the_callers_shape(llmstub, dialect, key, name):
    with SDKS[dialect](llmstub.url) as sdk:
        assert [getattr(model, key) for model in sdk.client.models.list()] == [name]
    assert llmstub.requests == []


def test_counting_tokens_and_embedding_spend_no_step(llmstub):
    llmstub.load("reply:first", "reply:second")
    with SDKS["anthropic"](llmstub.url) as a, SDKS["gemini"](llmstub.url) as g:
        assert (
            a.client.messages.count_tokens(model="m", messages=[user("x" * 400)]).input_tokens
            == 103
        )
        assert g.client.models.count_tokens(model="m", contents="x" * 400).total_tokens == 103
        embedded = g.client.models.embed_content(
            model="m", contents=["a", "b"], config={"output_dimensionality": 8}
        )
        assert [len(embedding.values) for embedding in embedded.embeddings] == [8, 8]
    assert chat(llmstub).text == "first"
    assert len(llmstub.requests) == 4


def test_embeddings_are_unit_vectors_and_shared_words_lie_closer(llmstub):
    texts = [
        "the pod keeps crashing on start",
        "why is my pod crashing",
        "a recipe for lemon cake",
    ]
    with SDKS["chat"](llmstub.url) as sdk:
        create = sdk.client.embeddings.create
        packed = [item.embedding for item in create(model="m", input=texts, dimensions=256).data]
        plain = create(model="m", input=texts[0], dimensions=256, encoding_format="float").data[0]
    assert plain.embedding == pytest.approx(packed[0], abs=1e-6)
    assert [math.hypot(*vector) for vector in packed] == pytest.approx([1, 1, 1], abs=1e-5)
    near, far = (sum(a * b for a, b in zip(packed[0], other, strict=True)) for other in packed[1:])
    assert near > far + 0.2


def test_gemini_streams_a_json_array_without_alt_sse(llmstub):
    llmstub.load("reply:one two")
    chunks = send(f"{llmstub.url}/v1/models/m:streamGenerateContent", simplest("gemini")[1]).json
    assert [chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks] == [
        "one",
        " two",
        "",
    ]


def test_previous_response_id_works_by_turn_across_a_restart():
    previous, given, said = None, "go", []
    for _ in LOOP:
        with (
            Stub(*LOOP, advance="turn") as stub,
            SDKS["responses"](stub.url) as sdk,
        ):
            tools = [{"type": "function", "name": "weather"}]
            done = sdk.client.responses.create(
                model="m", input=given, tools=tools, previous_response_id=previous
            )
            stub.check()
        calls = [item.call_id for item in done.output if item.type == "function_call"]
        given = [{"type": "function_call_output", "call_id": id, "output": "x"} for id in calls]
        previous = done.id
        said.append((len(calls), done.output_text))
    assert said == [(1, ""), (2, ""), (0, "All sunny. ☀️")]


def test_usage_can_be_estimated_and_a_context_window_enforced(llmstub):
    llmstub.load("reply:" + "x" * 40, "reply:second", usage="estimate", context_window=100)
    refused = chat(llmstub, "x" * 400)
    assert (
        "maximum context length is 100 tokens. However, your messages resulted in 103"
        in refused.json["error"]["message"]
    )
    usage = chat(llmstub, "x" * 200).json["usage"]
    assert (refused.status, usage["prompt_tokens"], usage["completion_tokens"]) == (
        400,
        53,
        10,
    )


@each_dialect
def test_unknown_fields_are_accepted_and_logged(llmstub, dialect):
    path, body = simplest(dialect)
    assert send(llmstub.url + path, {**body, "next_year": {"a": 1}}).status == 200
    assert llmstub.wait_for(field="next_year.a=1").warnings == []
