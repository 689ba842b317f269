"""The examples that need a framework or Node."""

import subprocess
import sys

import pytest
from helpers import ROOT, codes

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("agent", "found"),
    [
        (["agents_sdk.py"], []),
        (["graph.py"], []),
        (["graph.py", "resend"], ["messages_duplicated", "tool_call_unanswered"]),
    ],
    ids=str,
)
def test_crashtest_inside_a_frameworks_tool(cli, agent, found):
    options = ["--script", EXAMPLES / "agent/steps.yaml", "--at", "1:answered", "--delay", 0.6]
    command = [sys.executable, EXAMPLES / "frameworks" / agent[0], *agent[1:]]
    (point,) = cli("crashtest", *options, "--", *command, code=int(bool(found))).json["points"]
    assert sorted(codes(point["findings"])) == found


@pytest.mark.parametrize(("words", "found"), [([], []), (["plain"], ["effect_repeated"])], ids=str)
def test_dbos_repeats_an_effect_that_has_no_idempotency_key(cli, words, found):
    options = ["--script", EXAMPLES / "agent/steps.yaml", "--at", "0:after_effect:1"]
    command = [sys.executable, EXAMPLES / "frameworks/durable.py", *words]
    (point,) = cli("crashtest", *options, "--", *command, code=int(bool(found))).json["points"]
    assert codes(point["findings"]) == found


def test_the_node_example_passes_against_a_sidecar(cli, monkeypatch):
    monkeypatch.setenv("LLMSTUB_TOKEN", "t")
    monkeypatch.setenv("LLMSTUB_URL", cli.serve().url)
    command = ["node", "--test", "--test-reporter=tap", EXAMPLES / "sidecar/fetch.test.mjs"]
    assert "# pass 1\n" in subprocess.check_output(command, text=True, timeout=120)
