"""AWS's SDK for JavaScript, which speaks only HTTP/2 to Bedrock."""

import subprocess
from pathlib import Path

import pytest
from sdks import LOOP, plain_and_streamed

from llmstub import fault

pytestmark = pytest.mark.usefixtures("aws_keys")

AGENT = ["node", Path(__file__).with_name("aws_agent.mjs")]


def run(stream):
    return subprocess.run([*AGENT, str(stream)], capture_output=True, encoding="utf-8", timeout=120)


@plain_and_streamed
def test_a_tool_loop_that_meets_a_rate_limit_and_a_reset(llmstub, stream):
    llmstub.load("error:rate_limit", "fault:reset", *LOOP, strict=True, then="fail")
    assert run(stream).stdout == "All sunny. ☀️\n"
    results = [message.text for message in llmstub.requests[-1].messages if message.role == "tool"]
    assert results == [f"Sunny in {city}" for city in ("Oslo", "Lima", "Åre")]
    llmstub.check(all_played=True, fail_on_warning=True)


def test_a_cut_answer_is_retried_and_a_cut_stream_is_an_error(llmstub):
    cut = fault("cut", reply="one two three four")
    llmstub.load(cut, "reply:again", cut, strict=True)
    assert run(stream=False).stdout == "again\n"
    done = run(stream=True)
    assert (done.returncode, "ECONNRESET" in done.stderr) == (1, True)


def test_scripted_headers_of_an_http_1_connection_are_left_out(llmstub):
    names = ("TE", "Connection", "Keep-Alive", "Proxy-Connection", "Upgrade")
    llmstub.load({"reply": "fine", "headers": dict.fromkeys(names, "gzip")})
    assert (run(stream=False).stdout, len(llmstub.requests)) == ("fine\n", 1)


def test_a_crash_test(cli):
    script = ["--script", Path(__file__).with_name("weather.yaml")]
    done = cli("crashtest", *script, "--strict", "--faults", "--", *AGENT, "True").json
    assert [point["ok"] for point in done["points"]] == [True] * 15
