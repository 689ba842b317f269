"""Bedrock, Vertex AI and Ollama through their own clients; legacy Completions and moderations."""

import json
import math

import openai
import pytest
from cloud_and_completions_rule_cases import PATHS
from cloud_and_ollama_sdks import CLAUDE, CLIENTS, each_client
from helpers import codes, send, user
from hypothesis import given
from sdks import SDKS, plain_and_streamed
from strategies import answers, json_values, mutated

from llmstub import error, fault, tool
from llmstub.core import kinds

LOOP = [
    tool("weather", {"city": "Oslo"}, reasoning="One city first."),
    {"tools": [tool("weather", {"city": "Lima"}), tool("weather", {"city": "Åre"})]},
    "reply:All sunny. ☀️",
]
TEXT = "one two three four"
ERRORS = {  # The status on Bedrock, Vertex AI and Ollama; then the class that boto3 raises.
    "auth": (403, 401, 401, "AccessDeniedException"),
    "permission": (403, 403, 403, "AccessDeniedException"),
    "model_not_found": (400, 404, 404, "ValidationException"),
    "context_length": (400, 400, 400, "ValidationException"),
    "content_filter": (400, 400, 400, "ValidationException"),
    "too_large": (400, 413, 413, "ValidationException"),
    "rate_limit": (429, 429, 429, "ThrottlingException"),
    "insufficient_quota": (429, 400, 429, "ThrottlingException"),
    "server_error": (500, 500, 500, "InternalServerException"),
    "overloaded": (503, 529, 503, "ServiceUnavailableException"),
    "bad_gateway": (502, 502, 502, "ClientError"),
}


def raised_by(action, *args):
    with pytest.raises(Exception) as caught:
        action(*args)
    return caught.value


@each_client
@plain_and_streamed
@pytest.mark.parametrize("advance", ["call", "turn", "history"])
def test_a_tool_loop_runs_under_strict_with_no_warning(llmstub, client, stream, advance):
    llmstub.load(*LOOP, strict=True, advance=advance)
    with CLIENTS[client](llmstub.url) as sdk:
        said = sdk.loop(stream)
    assert [(s.reasoning, s.calls, s.text) for s in said] == [
        ("One city first.", [("weather", {"city": "Oslo"})], ""),
        ("", [("weather", {"city": "Lima"}), ("weather", {"city": "Åre"})], ""),
        ("", [], "All sunny. ☀️"),
    ]
    assert [request.warnings for request in llmstub.requests] == [[], [], []]
    last = llmstub.requests[-1]
    assert [(m.role, m.text, [c.args["city"] for c in m.tool_calls]) for m in last.messages] == [
        ("user", "hello", []),
        ("assistant", "", ["Oslo"]),
        ("tool", "sunny", []),
        ("assistant", "", ["Lima", "Åre"]),
        ("tool", "sunny", []),
        ("tool", "sunny", []),
    ]
    llmstub.diff().expect_prefix()


@each_client
def test_a_stream_put_back_together_equals_the_plain_answer(shared, client):
    with CLIENTS[client](shared.url) as sdk:

        @given(answers)
        def holds(step):
            said = []
            for stream in (False, True):
                shared.load(step)
                del sdk.history[1:]
                said.append(sdk.ask(stream))
            assert said[0] == said[1]
            assert said[0][:2] == (step.get("reply", ""), step.get("reasoning", ""))
            assert said[0].usage == tuple(step.get("usage", (10, 5)))

        holds()


@each_client
@plain_and_streamed
def test_each_error_has_the_providers_status(llmstub, client, stream):
    column = {"claude on vertex": 1, "ollama": 2}.get(client, 0)
    llmstub.load(*map(error, kinds.ERRORS))
    with CLIENTS[client](llmstub.url) as sdk:
        raised = {kind: raised_by(sdk.ask, stream) for kind in kinds.ERRORS}
    if client == "converse":
        assert {
            kind: (each.response["ResponseMetadata"]["HTTPStatusCode"], type(each).__name__)
            for kind, each in raised.items()
        } == {kind: (row[0], row[3]) for kind, row in ERRORS.items()}
    else:
        statuses = {kind: each.status_code for kind, each in raised.items()}
        assert statuses == {kind: row[column] for kind, row in ERRORS.items()}


@pytest.mark.parametrize(
    ("client", "words"),
    [
        ("converse", "(throttlingException)"),
        ("claude on bedrock", "Too many requests"),
        ("claude on vertex", "rate_limit_error"),
        ("ollama", "too many requests"),
    ],
)
def test_an_error_can_come_inside_a_stream(llmstub, client, words):
    llmstub.load(error("rate_limit", reply=TEXT, after=2))
    with CLIENTS[client](llmstub.url) as sdk:
        assert words in str(raised_by(sdk.ask, True))
        assert sdk.seen == "one two"


@each_client
def test_a_cut_stream_raises_after_the_pieces_that_came(llmstub, client):
    llmstub.load(fault("cut", reply=TEXT, after=3))
    with CLIENTS[client](llmstub.url) as sdk:
        raised = raised_by(sdk.ask, True)
        assert "ProtocolError" in f"{raised!r} {raised.__cause__!r}"
        assert sdk.seen == "one two three"


@pytest.mark.parametrize("client", ["converse", "claude on bedrock", "claude on vertex"])
def test_a_clients_retry_takes_the_next_step(llmstub, client):
    llmstub.load(error("rate_limit", retry_after=0.01), "reply:second")
    with CLIENTS[client](llmstub.url, retries=1) as sdk:
        assert sdk.ask(False).text == "second"


@each_client
@plain_and_streamed
def test_a_recording_replays_as_it_was_heard(cli, stub, client, stream):
    upstream = stub(*LOOP, error("rate_limit"), strict=True)
    recorder = cli.serve("--name", "rec", "--upstream", upstream.url, "--quiet", command="record")

    def play(url):
        with CLIENTS[client](url) as sdk:
            said = sdk.loop(stream)
            sdk.say("more")
            return said, str(raised_by(sdk.ask, stream))

    heard = play(recorder.url)
    cli.inline("stop", "--name", "rec")
    assert heard[0][-1].text == "All sunny. ☀️"
    assert "left out" not in (cli.folder / "steps/rec.yaml").read_text()
    assert play(cli.serve("--name", "rec", "--quiet").url) == heard


def test_a_bedrock_api_key_is_kept_from_the_agent_and_its_aws_keys_are_left(stub, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "token")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "own")
    env = stub().env
    assert (env.get("AWS_BEARER_TOKEN_BEDROCK"), env["AWS_ACCESS_KEY_ID"]) == (None, "own")


def test_ollamas_client_gets_each_character_that_python_takes_for_a_line_end(llmstub):
    text = "a\x85b\u2028c\u2029d\x0b\x0c\x1c\r\n"
    llmstub.load({"reply": text})
    with CLIENTS["ollama"](llmstub.url) as sdk:
        assert sdk.ask(True).text == text


def test_converse_takes_an_arn_and_counts_tokens_without_spending_a_step(llmstub):
    llmstub.load("reply:first", "reply:second")
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    messages = [user([{"text": "x" * 400}])]
    with CLIENTS["converse"](llmstub.url) as sdk:
        inputs = [
            {"converse": {"messages": messages}},
            {"invokeModel": {"body": json.dumps({"messages": [user("x" * 400)]})}},
        ]
        counts = [sdk.client.count_tokens(modelId=CLAUDE, input=i)["inputTokens"] for i in inputs]
        done = sdk.client.converse(modelId=arn, messages=messages)
    assert counts == [103, 103]
    assert done["output"]["message"]["content"] == [{"text": "first"}]
    assert llmstub.requests[-1].model == arn


def test_ollama_lists_shows_and_embeds_without_spending_a_step(llmstub):
    llmstub.load("reply:first", "reply:second")
    with CLIENTS["ollama"](llmstub.url) as sdk:
        assert [model.model for model in sdk.client.list().models] == ["qa-stub"]
        assert "tools" in sdk.client.show("m").capabilities
        vectors = sdk.client.embed("m", ["a", "b"]).embeddings
        assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1, 1], abs=1e-5)
        assert sdk.client.embeddings("m", "a").embedding == vectors[0] != vectors[1]
        assert len(sdk.client.embed("m", "a", dimensions=8).embeddings[0]) == 8
        assert sdk.client.chat("m").done_reason == "load"
        assert sdk.ask(False).text == "first"
    assert send(f"{llmstub.url}/api/version").json == {"version": "0.13.0"}


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_legacy_completions_plain_streamed_and_in_a_batch(llmstub):
    llmstub.load(*[f"reply:{TEXT}"] * 3, error("rate_limit"), strict=True)
    with SDKS["chat"](llmstub.url) as sdk:
        create = sdk.client.completions.create
        plain = create(model="m", prompt="a")
        usage = {"include_usage": True}
        *chunks, last = create(model="m", prompt="a", stream=True, stream_options=usage)
        batch = create(model="m", prompt=["a", "b"], n=2)
        with pytest.raises(openai.RateLimitError):
            create(model="m", prompt="a")
    assert (plain.choices[0].text, plain.choices[0].finish_reason) == (TEXT, "stop")
    assert "".join(chunk.choices[0].text for chunk in chunks) == TEXT
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", plain.usage)
    assert [(choice.index, choice.text) for choice in batch.choices] == [*enumerate([TEXT] * 4)]
    assert [request.warnings for request in llmstub.requests] == [[]] * 4


def test_moderations_flag_only_what_a_rule_names_and_spend_no_step(llmstub):
    rule = {
        "when": {"path": "/v1/moderations", "contains": "fight"},
        "reply": "violence, self-harm",
    }
    llmstub.load("reply:first", "reply:second", rules=[rule], strict=True)
    with SDKS["chat"](llmstub.url) as sdk:
        clean = sdk.client.moderations.create(input=["a", "b"]).results
        (hit,) = sdk.client.moderations.create(input=[{"type": "text", "text": "a fight"}]).results
        assert sdk.ask(False).text == "first"
    assert [result.flagged for result in (*clean, hit)] == [False, False, True]
    flagged = {name for name, is_hit in hit.categories.to_dict().items() if is_hit}
    assert flagged == {"violence", "self-harm"}
    assert hit.category_scores.violence > 0.5 > hit.category_scores.hate
    openai.types.Moderation.model_validate(hit.to_dict())


# Each route, and the key of its provider's error body.
ERROR_KEYS = {
    PATHS["converse"]: "message",
    PATHS["claude on bedrock"]: "message",
    PATHS["claude on vertex"]: "error",
    "/model/m/count-tokens": "message",
    **dict.fromkeys(("/api/chat", "/api/embed", "/api/show"), "error"),
    **dict.fromkeys(("/v1/completions", "/v1/moderations"), "error"),
}
WRONG = b'{"model": 5, "messages": 5, "input": 5, "prompt": {}}'


@pytest.mark.parametrize("path", ERROR_KEYS)
def test_a_malformed_request_gets_the_providers_400_and_spends_no_step(shared, path):
    shared.load("reply:first", "reply:second")
    for body in (b"[]", b"null", b"", b'{"model": ', b"\xff\xfe", WRONG):
        reply = send(shared.url + path, body)
        assert reply.status == 400
        assert type(reply.json[ERROR_KEYS[path]]) is (dict if "/v1/" in path else str)
        is_bedrock = path.startswith("/model/")
        assert (reply.headers.get("x-amzn-errortype") == "ValidationException") == is_bedrock
        logged = shared.requests[-1]
        assert (codes(logged.problems), logged.step) == (["request_malformed"], None)


@each_client
def test_no_json_makes_a_parser_fail(shared, client):
    shared.load(*LOOP)
    with CLIENTS[client](shared.url) as sdk:
        sdk.loop(False)
    real = shared.requests[-1]
    shared.load(*LOOP, then="loop", usage="estimate")

    @given(json_values() | mutated(real.body, json_values()))
    def holds(body):
        assert send(shared.url + real.path, json.dumps(body).encode()).status in (200, 400)

    holds()


@pytest.mark.parametrize(
    ("path", "valid"),
    [
        (
            "/v1/completions",
            {"model": "m", "prompt": ["a"], "n": 1, "stop": ["b"], "max_tokens": 9},
        ),
        ("/v1/moderations", {"model": "m", "input": [{"type": "text", "text": "a"}]}),
        ("/api/embed", {"model": "m", "input": ["a"], "dimensions": 8}),
        ("/model/m/count-tokens", {"input": {"invokeModel": {"body": "e30="}}}),
    ],
)
def test_no_json_makes_a_small_routes_parser_fail(shared, path, valid):
    shared.load("reply:a")

    @given(mutated(valid, json_values()))
    def holds(body):
        assert send(shared.url + path, json.dumps(body).encode()).status in (200, 400)

    holds()
