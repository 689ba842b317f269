"""A test that showed nothing says so."""

from contextlib import nullcontext

import pytest
from helpers import chat, codes, offering, send
from openai import OpenAI, RateLimitError
from pydantic import BaseModel, Field

from llmstub import reply, tool

EMBEDDING = {"model": "e", "input": "the document", "dimensions": 2}
GEMINI_EMBEDDING = {"content": {"parts": [{"text": "the document"}]}}


@pytest.mark.parametrize("narrowing", [{"role": "user"}, {"latest": True}])
def test_a_text_to_embed_is_no_message(llmstub, narrowing):
    send(f"{llmstub.base_url}/embeddings", EMBEDDING)
    send(f"{llmstub.url}/v1beta/models/e:embedContent", GEMINI_EMBEDDING)
    llmstub.wait_for(count=2, contains="the document")
    with pytest.raises(AssertionError, match="0 came"):
        llmstub.wait_for(timeout=0, contains="the document", **narrowing)


def test_a_rule_that_names_the_embeddings_plays_there(llmstub):
    rules = [
        {"when": {"path": "/v1"}, "reply": "Only a generation gets this."},
        {"when": {"path": "/v1/embeddings"}, "times": 1, "error": "rate_limit"},
        {"when": {"path": "/v1/embeddings"}, "times": 1, "fault": "empty"},
        {"when": {"path": "/v1/embeddings"}, "times": 1, "hang": 0.01},
    ]
    llmstub.load(rules=rules)
    with OpenAI(max_retries=0) as client:
        with pytest.raises(RateLimitError):
            client.embeddings.create(**EMBEDDING)
        assert send(f"{llmstub.base_url}/embeddings", EMBEDDING).body == b""
        assert client.embeddings.create(**EMBEDDING) == client.embeddings.create(**EMBEDDING)
    assert [request.status for request in llmstub.requests] == [429, 200, 200, 200]
    assert [request.step for request in llmstub.requests[2:]] == [{"hang": 0.01}, None]


def test_a_rule_with_a_chance_is_rolled_anew_for_each_embedding(llmstub):
    llmstub.load(rules=[{"when": {"path": "/v1/embeddings"}, "chance": 0.5, "status": 503}])
    statuses = [send(f"{llmstub.base_url}/embeddings", EMBEDDING).status for _ in range(20)]
    assert 503 in statuses[statuses.index(200) :]


def test_a_rule_that_never_played_is_told(cli, stub):
    rules = [{"when": {"contains": word}, "times": 2, "error": "overloaded"} for word in "XY"]
    chat(server := stub("reply:a", rules=rules), "X")
    assert codes(cli.inline("sink", "check", code=1).json["problems"]) == ["rule_unplayed"]
    with pytest.raises(AssertionError, match=r"^rule_unplayed: Rule 2 "):
        server.check()
    chat(server, "Y")
    server.check(fail_on_warning=True)


def test_a_script_that_no_call_came_for_is_told(cli, stub):
    chat(server := stub("reply:a"))
    server.load("reply:b")
    assert "script_unplayed" in cli.inline("sink", "check", "--fail-on-warning", code=1).err


def test_an_embedding_does_not_play_a_script(stub):
    for name, steps in (("mine", ["reply:a"]), ("default", [])):
        server = stub(*steps, name=name)
        send(f"{server.base_url}/embeddings", EMBEDDING)
        with pytest.raises(AssertionError, match="script_unplayed") if steps else nullcontext():
            server.check(fail_on_warning=True)


@pytest.mark.parametrize(
    ("prefix", "path"),
    [("/v1/embed", "/v1/embeddings"), ("/v1/responses/compact", "/v1/responses/compact")],
)
def test_a_rule_plays_on_any_route_that_spends_no_step(llmstub, prefix, path):
    llmstub.load(rules=[{"when": {"path": prefix}, "times": 1, "error": "overloaded"}])
    assert [send(llmstub.url + path, EMBEDDING).status for _ in range(2)] == [503, 200]


def test_a_wait_can_leave_earlier_calls_out(llmstub):
    chat(llmstub, "again")
    llmstub.load("reply:b")
    for since in ("load", 1):
        with pytest.raises(AssertionError, match=f"since {since}; 0 came"):
            llmstub.wait_for(timeout=0, since=since, contains="again")
    chat(llmstub, "again")
    assert llmstub.wait_for(since="load", contains="again").call == 1


class Refund(BaseModel):
    order_id: int = Field(alias="orderId")


def test_the_builders_take_values_and_models(llmstub):
    refund = Refund(orderId=7)
    llmstub.load(reply(refund), reply(json={"all": [refund]}), tool("refund", refund))
    with OpenAI() as client:
        parsed = client.responses.parse(model="m", input="a", text_format=Refund).output_parsed
    assert parsed == refund
    assert chat(llmstub).text.replace(" ", "") == '{"all":[{"orderId":7}]}'
    arguments = chat(llmstub, tools=offering("refund")).message["tool_calls"][0]["function"][
        "arguments"
    ]
    assert Refund.model_validate_json(arguments) == refund


def test_a_variable_that_sends_an_sdk_elsewhere_is_removed(stub, monkeypatch):
    names = {"GOOGLE_GENAI_USE_ENTERPRISE", "ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"}
    for name in names:
        monkeypatch.setenv(name, "true")
    assert names.isdisjoint(stub().env)
