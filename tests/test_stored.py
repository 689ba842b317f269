"""What release 0.1.0 stored still opens and resumes. tests/data/0.1.0 must never be changed.

`swapped` played first.yaml, with an effect and a hang-up, and then part of second.json, until its
server got kill -9. The other log is a crash point of refund.yaml, at which an effect was repeated.
Only public commands are used here, so that these tests outlast any layout of `_state`.
"""

import shutil

import pytest
from helpers import ROOT, chat, send

POINT = "refund.0-after_effect-1"


@pytest.fixture(autouse=True)
def stored(cli, monkeypatch):
    shutil.copytree(ROOT / "tests/data/0.1.0", cli.folder, dirs_exist_ok=True)
    monkeypatch.setenv("LLMSTUB_DIR", "logs")
    monkeypatch.setenv("LLMSTUB_NAME", "swapped")


@pytest.mark.parametrize("script", ["first.yaml", "second.json", "refund.yaml"])
def test_the_scripts_lint(cli, script):
    cli.inline("lint", f"scripts/{script}")


@pytest.mark.parametrize(
    ("words", "requests"),
    [
        ([], 6),
        (["--since", "load"], 3),
        (["--contains", "Åse"], 3),
        (["--agent", "researcher"], 1),
        (["--hung-up", "--expect-max", 1], 1),
        (["--contains", "A restart occurred", "--expect-min", 1], 1),
        (["--name", POINT], 2),
    ],
)
def test_the_logs_are_read(cli, words, requests):
    assert cli.inline("sink", "read", *words).json["requests"] == requests


def test_the_run_passes_its_check(cli):
    assert cli.inline("sink", "check").json["requests"] == 6


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("swapped", ["Found one.", "hung up", "deploy", "build-1"]),
        (POINT, ["Refunded.", "0:after_effect:1", "SIGKILL", "effect_repeated"]),
    ],
)
def test_the_views_have_the_calls_and_what_happened_between_them(cli, name, texts):
    shown = cli.inline("sink", "show", "--name", name).out
    cli.inline("sink", "report", "--name", name, "--out", "page.html")
    page = (cli.folder / "page.html").read_text()
    assert [text for text in texts if text not in shown or text not in page] == []
    cli.inline("sink", "snapshot", "--name", name, "--check", f"{name}.snap")


@pytest.mark.parametrize("script", [None, "first.yaml", "second.json"])
def test_the_run_resumes_where_it_was_killed(cli, script):
    server = cli.serve("--resume", *(["--script", f"scripts/{script}"] if script else []))
    assert (
        chat(server, {"role": "system", "content": "You research."}, "More.").text == "Found two."
    )
    # The rule for this text has had its one time.
    assert chat(server, "Summarise.").text == "Resumed."
    assert cli("sink", "check", "--all-played").json["requests"] == 8


def test_another_script_begins_a_new_run(cli):
    assert chat(cli.serve("--resume", "--step", "reply:Changed."), "Go.").text == "Changed."


@pytest.mark.parametrize(
    ("name", "effects"),
    [("swapped", [("deploy", {"build": 1})]), (POINT, [("refund", {"order": 7})] * 2)],
)
def test_the_effects_are_still_there(cli, name, effects):
    server = cli.serve("--resume", "--name", name)
    listed = send(f"{server.url}/_llmstub/stubs/{name}/effects").json["effects"]
    assert [(effect["name"], effect["body"]) for effect in listed] == effects
