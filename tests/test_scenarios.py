"""The two OpenHands recipes, with the openai SDK and an agent process that gets kill -9."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from helpers import CHAT, ROOT

NOTICE = "A restart occurred while this tool was in progress"


@contextmanager
def agent(cli, url):
    command = [sys.executable, ROOT / "tests/sdk_agent.py", f"{url}/v1"]
    with subprocess.Popen(command, cwd=cli.folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("swaps", [True, False], ids=["swapped", "shipped"])
def test_a_crash_during_a_tool_call(cli, swaps):
    fixture = ["fixture", "llm-stub", "--name", "qa-f31-tool"]
    url = cli(*fixture, *["--step", 'tool:terminal:{"command":"sleep 300"}'] * swaps).json["url"]
    with agent(cli, url) as first:
        assert first.stdout.readline() == "sleep 300\n"
    if swaps:
        swapped = cli(*fixture, "--step", 'tool:finish:{"message":"QA_F31_RESUMED"}').json
        assert (swapped["url"], swapped["steps"], swapped["already_running"]) == (url, 1, True)
    with agent(cli, url) as second:
        assert second.stdout.read() == "QA_F31_RESUMED\n"
    cli("stop", "--name", "qa-f31-tool")
    found = cli(
        "sink",
        "read",
        "--name",
        "qa-f31-tool",
        "--contains",
        NOTICE,
        "--expect-min",
        1,
        "--save",
        "F31/resumed",
    ).json
    assert (found["requests"], found["paths"]) == (1, {CHAT: 1})
    assert json.loads((cli.folder / "F31/resumed").read_text())["call"] == 1


def test_a_hang_is_in_the_log_while_it_hangs(cli):
    name = ["--name", "qa-f30-hang2"]
    url = cli("fixture", "llm-stub", *name, "--step", "hang:300", "--print-path").out.strip()
    with agent(cli, url) as hanging:
        (shown,) = cli("sink", "read", *name, "--expect-min", 1, "--wait", 60).json["last"]
        assert '"call":0,"step":{"hang":300.0}' in shown and hanging.poll() is None
    assert cli("sink", "read", *name, "--hung-up", "--wait", 60).json["requests"] == 1
