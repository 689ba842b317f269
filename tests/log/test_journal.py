"""The journal and the counters hold all of a stub's state, also what release 0.1.0 stored."""

import io
import json
import os
import shutil

import pytest
from helpers import ROOT, chat, send
from hypothesis import given
from hypothesis import strategies as st

from llmstub import Stub
from llmstub.log import journal
from llmstub.log.files import Files
from llmstub.log.reader import Log
from llmstub.log.source import LocalSource
from llmstub.log.writer import Writer


@pytest.fixture
def files(cli):
    return Files(cli.folder / ".llmstub", "default")


@pytest.fixture
def old(cli):
    """The stored run that was swapped at call 3, and here has also lost something of each kind."""
    shutil.copytree(ROOT / "tests/data/0.1.0/logs", cli.folder / ".llmstub")
    folder = cli.folder / ".llmstub/_state/swapped"
    state = json.loads((folder / "state.json").read_text())
    state |= {"missing_before": 1, "removed": {"calls": 4, "problems": 2, "load": 0}}
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "missing").write_text(f"{3:19}\n")
    (folder / "written").write_text("3801 6 0 2 5\n")
    (folder / "parsing").touch()
    return folder


def all_that_is_known(files):
    log = Log(LocalSource(files)).look()
    events = {since: Log(log.source, since).look().events() for since in ("load", "run")}
    return log.state, log.gaps("run", bodies=True, endings=True), events


def test_a_reader_leaves_old_files_as_they_are_and_a_writer_converts_them(cli, old):
    files = Files(cli.folder / ".llmstub", "swapped")
    stored = {path.name: path.read_bytes() for path in old.iterdir()}
    state, gaps, events = known = all_that_is_known(files)
    assert {path.name: path.read_bytes() for path in old.iterdir()} == stored
    assert (state.server.url, state.server.id) == ("http://127.0.0.1:38145", "50af3d2b2927a77d")
    assert [state.window(since).call for since in ("load", "start", "run")] == [3, 0, 0]
    assert [event["event"] for event in events["load"]] == ["load"]
    assert [event["event"] for event in events["run"]] == ["start", "effect", "ended", "load"]
    assert [gap.message for gap in gaps] == [
        "3 requests could not be written to the log",
        "The log was deleted or rotated with 4 requests in it",
        "The body of call 1 could not be kept or read",
        "How call 4 ended could not be written",
    ]
    for _ in ("converts", "finds nothing to convert"):
        Writer(files).close()
        assert all_that_is_known(files) == known
    names = sorted(path.name for path in old.iterdir())
    assert names == ["counters", "events.jsonl", "lock", "script.json"]


def test_a_converted_run_resumes_at_its_position_with_its_losses(cli, old):
    server = cli.serve("--resume", "--name", "swapped")
    assert chat(server, "Summarise.").text == "Resumed."
    checked = cli.inline("sink", "check", "--name", "swapped", code=1).json
    assert checked["missing"] == 3 and "2 problems were removed" in checked["error"]
    assert cli.inline("sink", "read", "--name", "swapped", "--expect-min", 4).json["requests"] == 4


def test_events_are_numbered_across_writers_and_views_get_no_state(cli, stub, files):
    for _ in range(2):
        server = cli.serve("--step", "reply:a")
        send(f"{server.url}/_effects/mail", b"")
        cli.inline("stop")
        server.process.wait()
    writer = Writer(files)
    writer.close()
    writer.note("finding", 0, code="late")
    events = Log(LocalSource(files)).look().events()
    numbered = [(event["event"], event["seq"]) for event in events]
    assert numbered == [("start", 0), ("effect", 1), ("start", 3), ("effect", 4), ("finding", 6)]
    assert not any("state" in event for event in events)
    # The first effect has the same call number, and yet is not of this run.
    assert Log(LocalSource(files), "run").look().events() == events[2:]


def test_the_state_is_read_from_one_line_unless_the_counters_are_lost(stub, files, monkeypatch):
    (server := stub()).load("reply:b")
    for _ in range(20):
        send(f"{server.url}/_effects/mail", b"")
    with monkeypatch.context() as patch:
        patch.delattr(journal, "lines_backwards")
        state = journal.read_state(files)
    server.close()
    os.remove(files.counters)
    assert state.script.load == 1 and journal.read_state(files) == state


def test_a_deleted_journal_gets_its_state_back_with_the_next_event(cli, stub, files):
    server = stub()
    send(f"{server.url}/_effects/before", b"")
    watcher = Stub.connect(server.url)
    os.remove(files.events)
    send(f"{server.url}/_effects/after", b"")
    assert [effect.name for effect in watcher.effects] == ["after"]
    assert cli.inline("list").json["stubs"][0]["running"]


def test_lines_are_read_backwards_across_blocks(monkeypatch):
    monkeypatch.setattr(journal, "_BLOCK", 3)

    @given(st.text("ab\n").map(str.encode))
    def holds(data):
        assert list(journal.lines_backwards(io.BytesIO(data))) == data.split(b"\n")[::-1]

    holds()
