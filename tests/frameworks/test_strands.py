"""Strands on its default provider, Bedrock: failures, `record` and a whole crash test."""

import sys
from pathlib import Path

import pytest
from helpers import chain, codes, raised_by
from sdks import LOOP, plain_and_streamed

from llmstub import error, fault

pytestmark = pytest.mark.usefixtures("aws_keys")

TEXT = "one two three four"


def weather(city: str) -> str:
    """Look up the weather."""
    return f"Sunny in {city}"


def agent_at(url, stream=True):
    """boto3 does not retry here, so that every retry is Strands's own."""
    import strands
    from botocore.config import Config
    from strands.models import BedrockModel

    once = Config(retries={"total_max_attempts": 1})
    return strands.Agent(
        BedrockModel(endpoint_url=url, streaming=stream, boto_client_config=once),
        tools=[strands.tool(weather)],
        retry_strategy=strands.ModelRetryStrategy(initial_delay=0.01),
        callback_handler=None,
    )


def said(agent):
    return [(message["role"], message["content"]) for message in agent.messages]


@pytest.mark.parametrize(
    ("step", "stream"),
    [
        (error("rate_limit"), False),
        (error("rate_limit"), True),
        (error("rate_limit", reply=TEXT, after=2), True),
    ],
    ids=["plain", "before a stream", "inside a stream"],
)
def test_a_throttled_call_is_sent_again(llmstub, step, stream):
    llmstub.load(step, "reply:second", strict=True)
    agent = agent_at(llmstub.url, stream)
    agent("hello")
    first, second = llmstub.requests
    assert said(agent) == [("user", [{"text": "hello"}]), ("assistant", [{"text": "second"}])]
    assert (second.body, first.warnings, second.warnings) == (first.body, [], [])


def test_a_cut_stream_raises_with_no_retry_and_its_pieces_are_not_kept(llmstub):
    llmstub.load(fault("cut", reply=TEXT), strict=True)
    agent = agent_at(llmstub.url)
    assert chain(raised_by(agent, "hello")) == ["ProtocolError"]
    assert said(agent) == [("user", [{"text": "hello"}])]
    assert [request.warnings for request in llmstub.requests] == [[]]


@plain_and_streamed
def test_a_recording_replays_as_it_was_heard(cli, stub, llmstub, stream):
    upstream = stub(error("rate_limit"), *LOOP, strict=True)
    recorder = cli.serve("--name", "rec", "--upstream", upstream.url, "--quiet", command="record")
    live = agent_at(recorder.url, stream)
    assert str(live("hello")) == "All sunny. ☀️\n"
    cli.inline("stop", "--name", "rec")
    llmstub.load(script=cli.folder / "steps/rec.yaml", strict=True)
    replayed = agent_at(llmstub.url, stream)
    replayed("hello")
    assert said(replayed) == said(live)
    assert [request.warnings for request in upstream.requests + llmstub.requests] == [[]] * 8


def test_a_crash_test_finds_only_that_a_half_made_session_never_opens_again(cli):
    """This is a bug in Strands 1.70's FileSessionManager.

    It makes a session's folder and then writes session.json. After a kill between the two, it finds
    no session to read, and refuses to create one because the folder exists.
    """
    script = ["--script", Path(__file__).with_name("weather.yaml")]
    flags = ["--strict", "--faults", "--saves-in", "*.json"]
    agent = [sys.executable, Path(__file__).with_name("strands_agent.py")]
    done = cli("crashtest", *script, *flags, "--", *agent, code=1).json
    moments = ("waiting", "streaming", "answered", "cut", "refused", "rejected")
    assert [p["at"] for p in done["points"] if p["moment"] != "saving"] == [
        f"{call}:{moment}" for call in (0, 1) for moment in moments
    ]
    assert (len(done["points"]), done["not_reached"]) == (20, [])
    (failed,) = (point for point in done["points"] if not point["ok"])
    assert (failed["at"], codes(failed["findings"])) == (
        "start:saving:session_one/session.json#1",
        ["exit_failed", "script_unfinished"],
    )
    assert "SessionException: Session one already exists" in failed["findings"][0]["message"]
