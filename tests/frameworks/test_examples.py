"""The examples that need a framework."""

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
    options = ["--script", EXAMPLES / "agent/steps.yaml", "--at", "1:after_effect:1"]
    options += ["--backend", "SANDBOX_URL"]
    options.append("--no-strict")  # A refused call would hide what else is wrong with it.
    command = [sys.executable, EXAMPLES / "frameworks" / agent[0], *agent[1:]]
    (point,) = cli("crashtest", *options, "--", *command, code=int(bool(found))).json["points"]
    assert sorted(codes(point["findings"])) == found


@pytest.mark.parametrize(("words", "found"), [([], []), (["plain"], ["effect_repeated"])], ids=str)
def test_dbos_repeats_an_effect_that_has_no_idempotency_key(cli, words, found):
    options = ["--script", EXAMPLES / "agent/steps.yaml", "--at", "0:after_effect:1"]
    command = [sys.executable, EXAMPLES / "frameworks/durable.py", *words]
    (point,) = cli("crashtest", *options, "--", *command, code=int(bool(found))).json["points"]
    assert codes(point["findings"]) == found
