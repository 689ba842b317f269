"""No body makes a parser fail, and a wrong one gets the provider's own 400."""

import json

import pytest
from cloud_and_completions_rule_cases import PATHS
from cloud_and_ollama_sdks import ALL_SDKS, each_sdk
from helpers import chat, codes, send
from hypothesis import given
from hypothesis import strategies as st
from sdks import LOOP, each_dialect, simplest
from strategies import json_values, mutated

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


@each_dialect
@pytest.mark.parametrize("body", [b"[]", b"5", b"null", b"{}", b"", b'{"model": ', b"\xff\xfe"])
def test_a_malformed_request_gets_a_400_is_logged_and_spends_no_step(shared, dialect, body):
    shared.load("reply:first", "reply:second")
    reply = send(shared.url + simplest(dialect)[0], body)
    assert (reply.status, bool(reply.json["error"]["message"])) == (400, True)
    logged = shared.requests[-1]
    assert (codes(logged.problems), logged.step) == (["request_malformed"], None)
    if logged.raw is None:
        assert logged.body == json.loads(body)
    else:
        assert logged.raw == body.decode(errors="replace")
    assert chat(shared).text == "first"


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


@each_sdk
def test_no_json_makes_a_parser_fail(shared, dialect):
    shared.load(*LOOP)
    with ALL_SDKS[dialect](shared.url) as sdk:
        sdk.loop(False)
    real = shared.requests[-1]
    others = {
        "chat": "/v1/embeddings",
        "responses": "/v1/responses/input_tokens",
        "anthropic": "/v1/messages/count_tokens",
        "gemini": "/m:batchEmbedContents",
    }
    paths = st.sampled_from([real.path] * 4 + [others.get(dialect, real.path)])
    shared.load(
        *LOOP,
        then="loop",
        usage="estimate",
        rules=[{"when": {"role": "tool", "contains": "x"}, "reply": "y"}],
    )

    @given(paths, json_values() | mutated(real.body, json_values()))
    def holds(path, body):
        assert send(shared.url + path, json.dumps(body).encode()).status in (200, 400)
        assert shared.requests[-1].body == body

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
