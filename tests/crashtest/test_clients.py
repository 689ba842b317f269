"""`llmstub crashtest` through the clients whose streams are not server-sent events."""

import sys

import pytest
from helpers import ROOT, codes

AGENT = [sys.executable, ROOT / "tests/client_agent.py"]
STEPS = ["--step", 'tool:weather:{"city":"Oslo"}', "--step", "reply:All is sunny."]


@pytest.mark.parametrize("client", ["converse", "claude on bedrock", "ollama"])
def test_a_correct_agent_survives_a_kill_inside_a_stream(cli, client):
    done = cli("crashtest", *STEPS, "--at", "1:streaming", "--", *AGENT, client)
    assert [(p["call"], p["moment"], p["findings"]) for p in done.json["points"]] == [
        (1, "streaming", [])
    ]


@pytest.mark.parametrize(
    ("client", "found"),
    [
        ("converse", ["tool_call_unanswered", "messages_lost"]),
        ("claude on bedrock", ["tool_call_unanswered", "messages_lost"]),
        ("ollama", ["messages_lost"]),  # It takes a call that has no result.
    ],
    ids=["converse", "claude on bedrock", "ollama"],
)
def test_a_result_that_was_not_saved_is_found(cli, client, found):
    done = cli("crashtest", *STEPS, "--at", "1:waiting", "--", *AGENT, client, "bug", code=1)
    (point,) = done.json["points"]
    assert codes(point["findings"]) == found
