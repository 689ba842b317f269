"""`llmstub.crashtest()`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, codes, until

import llmstub
from llmstub.crash.api import Options
from llmstub.crash.trial import FLAGS

AGENT = [sys.executable, "-S", ROOT / "tests/crash/harmed_agents.py"]
STEPS = ["tool:refund", "reply:Done."]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_failure_has_the_table_and_the_first_failing_trace():
    result = llmstub.crashtest([*AGENT, "ToolRunTwice"], *STEPS, saves=0, delay=0, jobs=2)
    assert not result.ok
    assert [point.at for point in result.points if not point.ok] == ["0:after_effect:1"]
    with pytest.raises(AssertionError) as raised:
        result.check()
    text = str(raised.value)
    pieces = [" 1  0:after_effect:1", "7 of 8", "SIGKILL sent", "life 2: effect"]
    assert sorted(pieces, key=text.index) == pieces


def test_functions_set_up_verify_and_tear_down_each_run():
    seen = []

    def verify(variables):
        history = json.loads(Path(variables["LLMSTUB_WORKDIR"], "history.json").read_text())
        seen.append(history[-1]["content"])
        assert "LLMSTUB_RESTARTED" not in variables, "It was started twice."

    handler = signal.getsignal(signal.SIGTERM)
    result = llmstub.crashtest(
        [*AGENT, "NoLock"],
        *STEPS,
        at="1:waiting",
        effects={"refund": {"times": 1}},
        setup=lambda: seen.append("up"),
        verify=verify,
        teardown=lambda variables: seen.append("down"),
        junit="out.xml",
    )
    assert seen == ["up", "Done.", "down"] * 3
    (found,) = result.points[0].findings
    assert found["message"].startswith("--verify raised AssertionError. It was started twice.")
    assert "verify_failed" in Path("out.xml").read_text()
    assert signal.getsignal(signal.SIGTERM) is handler


async def fails_when_awaited():
    raise ValueError


def yields():
    yield


@pytest.mark.parametrize(
    "verify", [lambda: False, lambda: pytest.fail("No."), fails_when_awaited, lambda own=False: own]
)
def test_a_run_that_fails_unharmed_fails_the_check(verify):
    result = llmstub.crashtest([*AGENT, "NoLock"], *STEPS, verify=verify)
    assert (result.points, codes(result.unharmed.findings)) == ([], ["verify_failed"])
    with pytest.raises(AssertionError, match="fails without being killed"):
        result.check()


def test_a_script_is_a_file_and_a_command_may_be_a_text():
    Path("steps.yaml").write_text("- tool:refund\n- reply:Done.\n")
    command = f"PAY=$PAY_URL; LLMSTUB_EFFECTS_URL=$PAY {' '.join(map(str, AGENT))} NoLock"
    options = {"at": ["0:cancel:1"], "backend": {"PAY_URL": None}, "allow": ["work_repeated"]}
    result = llmstub.crashtest(command, script=Path("steps.yaml"), **options)
    assert (result.check(), len(result.points)) == (None, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"twise": True}, "does not take twise.*twice"),
        ({"jobs": 0}, "--jobs must be a whole number from 1"),
        ({"saves": 1.5}, "--saves, unless it is all, must be a whole number"),
        ({"pairs": 3}, "--pairs needs --twice"),
        ({"allow": "effect_twice"}, "not a code"),
        ({"at": 5}, "--at cannot be 5"),
        ({"setup": yields}, "--setup is a generator"),
        ({"restart": []}, "--restart is empty"),
    ],
)
def test_a_bad_keyword_is_named(options, words):
    with pytest.raises(llmstub.UsageError, match=f"(?s){words}"):
        llmstub.crashtest([*AGENT, "NoLock"], *STEPS, **options)


def test_every_flag_has_a_type():
    assert FLAGS.keys() <= Options.__annotations__.keys()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_pytest_leaves_no_process(number):
    Path("test_gate.py").write_text(f"""
import llmstub, pathlib

def test_gate():
    agent = {list(map(str, AGENT))}
    llmstub.crashtest(
        [*agent, "NoLock"], "reply:a", at="0:overlap", restart=[*agent, "Sleeps"],
        teardown=lambda: pathlib.Path("torn").touch(),
    ).check()
""")
    with subprocess.Popen([sys.executable, "-m", "pytest", "-q", "-p", "no:xdist"]) as run:
        until(lambda: Path("asleep").exists() and Path("asleep").read_text())
        started = psutil.Process(run.pid).children(recursive=True)
        Path("torn").unlink()
        run.send_signal(number)
        run.send_signal(number)
    assert run.returncode != 0
    assert started
    assert [each for each in started if each.is_running()] == []
    assert Path("torn").exists()
