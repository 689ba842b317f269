"""The cassettes of go-vcr, and those whose URLs are hidden."""

import gzip
import io
import json
from base64 import b64encode
from urllib.request import Request, urlopen

import pytest
from helpers import chat_body, user
from ruamel.yaml import YAML
from sdks import simplest
from tapes import CHAT, cassette, completion, imported, interaction, refusal

BODY = json.dumps(completion("Hé."))
HIDDEN = "**REDACTED**"
GO_VCR = f"""\
---
version: %d
interactions:
- request:
    body: '{json.dumps(chat_body())}'
    form: {{}}
    url: https://api.example{CHAT}
    method: POST
  response:
    headers: {{Content-Type: [application/json]}}
    status: 200 OK
    code: 200
    %s
"""


@pytest.mark.parametrize(
    ("version", "rest"),
    [
        (1, f"body: '{BODY}'\n    duration: ''"),
        (2, f"body: |\n      {BODY}\n    uncompressed: true\n    duration: 1.5s"),
        (2, f"body: !!binary {b64encode(gzip.compress(BODY.encode(), mtime=0)).decode()}"),
    ],
    ids=["1", "2", "packed"],
)
def test_go_vcr(cli, version, rest):
    assert imported(cli, GO_VCR % (version, rest)) == ([{"reply": "Hé."}], [])


def test_a_broken_cassette_of_go_vcr_is_named_as_one(cli):
    broken = (GO_VCR % (2, "")).replace("method", "verb")
    assert "call 0 is not as go-vcr has one: it lacks 'method'" in refusal(cli, broken)


def calls(stream):
    """A path and a body in each dialect."""
    blocks = {"messages": [user([{"text": "hi"}])]}
    claude = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user("hi")]}
    invoke = "invoke-with-response-stream" if stream else "invoke"
    prompt = {"model": "m", "prompt": "hi", "stream": stream}
    return [
        *(simplest(name, stream) for name in ("chat", "responses", "anthropic", "gemini")),
        (f"/v1/models/m:{'streamG' if stream else 'g'}enerateContent", simplest("gemini")[1]),
        ("/model/m/converse" + "-stream" * stream, blocks),
        (f"/model/anthropic.claude-sonnet-4-5/{invoke}", claude),
        ("/api/chat", chat_body(stream=stream)),
        ("/api/generate", prompt),
        ("/v1/completions", prompt),
    ]


@pytest.mark.parametrize("keeps_requests", [True, False])
@pytest.mark.parametrize("stream", [False, True])
def test_langchains_cassette_gives_the_steps_that_it_would_with_urls(
    cli, shared, stream, keeps_requests
):
    shared.load("reply:one two")
    saved = {"requests": [], "responses": []}
    headers = {"Content-Type": [HIDDEN], "Content-Encoding": [HIDDEN]}
    for path, body in calls(stream):
        sent = json.dumps(body).encode()
        with urlopen(Request(shared.url + path, sent)) as answer:
            got = {"string": answer.read()}
        sent = sent if keeps_requests else None
        saved["requests"].append({"method": "POST", "uri": HIDDEN, "body": sent})
        saved["responses"].append({"status": {"code": 200}, "headers": headers, "body": got})
    file = io.BytesIO()
    YAML(typ="safe").dump(saved, file)
    steps, left_out = imported(cli, gzip.compress(file.getvalue()))
    assert (steps, left_out) == ([{"reply": "one two"}] * len(calls(stream)), [])


def test_with_its_url_hidden_only_a_call_to_a_model_gives_a_step(cli):
    def hidden(request, answer, status=200):
        made = interaction("", answer, status)
        made["request"] |= {"uri": "https://REDACTED", "body": json.dumps(request)}
        return made

    embeddings = {"model": "text-embedding-3-small", "input": "a"}
    failure = {"error": {"message": "No."}}
    content = cassette(
        hidden(embeddings, {"data": [{"embedding": [1]}]}),
        hidden(embeddings, failure, 400),
        hidden(chat_body(), {"input_tokens": 9}),
        hidden(chat_body(), failure, 400),
    )
    steps, left_out = imported(cli, content)
    assert steps == [{"status": 400, "body": failure}]
    assert json.dumps(left_out).count("its URL is hidden") == 3
