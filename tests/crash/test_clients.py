"""`llmstub crashtest` through the clients of Bedrock, Vertex AI, Ollama and Gemini."""

import sys

import pytest
from cloud_and_ollama_sdks import each_client
from helpers import ROOT, codes

pytestmark = pytest.mark.slow

AGENT = [sys.executable, ROOT / "tests/client_agent.py"]
INTERACTIONS_AGENT = ROOT / "tests/interactions_agent.py"
STEPS = ["--step", 'tool:weather:{"city":"Oslo"}', "--step", "reply:All is sunny."]
STEPS += ["--allow", "effects_unseen"]


@each_client
def test_a_correct_agent_survives_a_kill_inside_a_stream(cli, client):
    done = cli.inline("crashtest", *STEPS, "--at", "1:streaming", "--", *AGENT, client)
    assert [(p["call"], p["moment"], p["findings"]) for p in done.json["points"]] == [
        (1, "streaming", [])
    ]


@each_client
def test_a_result_that_was_not_saved_is_found(cli, client):
    flags = ["--no-strict", "--at", "1:waiting"]
    done = cli.inline("crashtest", *STEPS, *flags, "--", *AGENT, client, "bug", code=1)
    (point,) = done.json["points"]
    refused = [] if client == "ollama" else ["tool_call_unanswered"]  # Ollama takes an open call.
    assert codes(point["findings"]) == [*refused, "messages_lost"]


@pytest.mark.parametrize(
    ("words", "found"), [("stateless", []), ("chained", []), ("chained bug", ["messages_lost"])]
)
def test_an_agent_on_the_interactions_api_passes_unless_it_saves_too_little(cli, words, found):
    pytest.importorskip("google.genai", "3.12")
    agent = [sys.executable, INTERACTIONS_AGENT, *words.split()]
    done = cli.inline("crashtest", *STEPS, "--at", "1:streaming", "--", *agent, code=len(found))
    assert [codes(point["findings"]) for point in done.json["points"]] == [found]
