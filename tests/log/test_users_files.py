"""llmstub among the user's files: what it refuses to touch, how it writes, and what git sees."""

import json
import os
import resource
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from helpers import COMMAND, ROOT, chat, contents, git

from llmstub import Stub
from llmstub.core.errors import UsageError

LOG = (ROOT / "tests/data/format-1/default.jsonl").read_bytes()
RECORD = ["record", "--upstream", "http://127.0.0.1:9", "--port", 0]
WRITERS = {
    "read": ["sink", "read", "--save"],
    "report": ["sink", "report", "--out"],
    "snapshot": ["sink", "snapshot", "--update", "--check"],
    "import": ["import", "talk.json", "--force", "--out"],
}
each_writer = pytest.mark.parametrize("words", WRITERS.values(), ids=WRITERS)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


# A file that has a log's name


@pytest.mark.parametrize(
    "content",
    [
        b'{"id": 1}\n{"id": 2}\n',
        b'{"id": 1}\n{"id": 2}',
        b'{"call": 1}\n',
        b'{"at":"2026-01-01T00:00:00Z","method":"GET","path":"/"}',
        b"notes",
        b"\0\1\2",
    ],
)
def test_a_file_that_is_no_log_is_not_opened(cli, content):
    cli.write("data/e.jsonl", content)
    before = contents(cli.folder)
    with pytest.raises(UsageError, match=r"e\.jsonl is not a log"):
        Stub("finish", dir=cli.folder / "data", name="e").close()
    assert contents(cli.folder) == before


@pytest.mark.parametrize(
    "words",
    [
        ["serve", "--detach", "--step", "finish"],
        ["serve", "--detach", "--step", "finish", "--fresh"],
        ["run", "--step", "finish", "--", "true"],
        [*RECORD, "--detach"],
    ],
    ids=["serve", "fresh", "run", "record"],
)
def test_no_command_opens_it(cli, words):
    cli.write("data/e.jsonl", '{"id": 1}')
    before = contents(cli.folder)
    assert "--name" in cli(words[0], "--dir", "data", "--name", "e", *words[1:], code=2).err
    assert contents(cli.folder) == before


def test_a_running_stub_does_not_write_to_a_file_that_took_its_logs_place(cli, stub):
    server = stub()
    own = cli.write("own", '{"id": 1}').replace(cli.log())
    assert (chat(server).status, own.read_text()) == (507, '{"id": 1}')


@pytest.mark.parametrize(
    ("content", "calls"),
    [(LOG, 6), (b"damaged" + LOG, 6), (b"", 0), (LOG[:3], 0), (LOG[:100], 0)],
    ids=["whole", "damaged", "empty", "torn early", "torn"],
)
def test_a_log_without_its_state_opens(cli, stub, content, calls):
    cli.write(".llmstub/default.jsonl", content)
    chat(stub())
    assert json.loads(cli.log().read_bytes().splitlines()[-1])["call"] == calls


# Files that a command writes


@pytest.fixture
def served(cli, stub):
    talk = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "long " * 99}]
    cli.write("talk.json", talk)
    chat(server := stub(), "long " * 99)
    return server


@each_writer
def test_no_stubs_log_or_state_is_written_over(cli, served, words):
    Stub("finish", dir=cli.folder / "logs", name="other").close()
    (cli.folder / "link").symlink_to("logs/other.jsonl")
    (cli.folder / "folder").symlink_to("logs/_state/other")
    before = contents(cli.folder)
    for path in (cli.log(), "logs/other.jsonl", "link", "folder/events.jsonl", "folder/torn"):
        assert "another file" in cli.inline(*words, path, code=2).err
    if words[0] == "sink":
        cli.inline(*words, cli.log(), "--url", served.url, code=2)
    assert contents(cli.folder) == before


@pytest.mark.parametrize(
    "words",
    [
        [*RECORD, "--detach", "--name", "new", "--force", "--out", "{}"],
        ["crashtest", "--step", "finish", "--junit", "{}", "--", "true"],
        ["crashtest", "--step", "finish", "--report", "{}", "--", "true"],
    ],
    ids=["record", "junit", "report"],
)
def test_a_long_command_refuses_before_it_begins(cli, served, words):
    before = contents(cli.folder)
    cli(*(str(word).format(cli.log()) for word in words), code=2)
    assert contents(cli.folder) == before


def test_saved_lines_are_replaced_only_by_saved_lines(cli, served):
    for _ in range(2):
        cli.inline("sink", "read", "--save", ".llmstub/saved.jsonl")
    cli.inline("sink", "report", "--out", ".llmstub/saved.jsonl", code=2)
    cli.inline("sink", "read", "--name", "saved", "--save", ".llmstub/saved.jsonl", code=2)
    assert cli.log("saved").read_bytes() == cli.log().read_bytes()


def test_a_command_may_save_in_its_work_folder(cli):
    save = '"$LLMSTUB_BIN" sink read --save calls.jsonl'
    cli("run", "--step", "finish", "--allow-empty", "--home", "--", "sh", "-c", save)


@each_writer
def test_a_write_that_fails_changes_nothing(cli, served, words):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    cli.write("old", "kept")
    before = contents(cli.folder)
    for path in ("old", "new"):
        process = cli.start(*words, path, preexec_fn=limit)
        assert b"Cannot write" in process.communicate()[1] and process.returncode == 3
    assert contents(cli.folder) == before


@each_writer
def test_a_file_keeps_its_mode_and_a_link_stays_a_link(cli, served, words):
    (target := cli.write("elsewhere/file", "old")).chmod(0o640)
    (link := cli.folder / "link").symlink_to(target)
    cli.inline(*words, link)
    assert (link.is_symlink(), mode(target), "long" in target.read_text()) == (True, 0o640, True)


@each_writer
def test_stdout_and_pipes_are_written_to(cli, served, words):
    cli.inline(*words, "file")
    wanted = (cli.folder / "file").read_text()
    # Through a link of the test's own, so that a wrong rename cannot replace the system's.
    (cli.folder / "stdout").symlink_to("/dev/stdout")
    assert cli(*words, "stdout").out.startswith(wanted)
    with (cli.folder / "redirected").open("w") as file:
        subprocess.run([*COMMAND, *words, "stdout"], cwd=cli.folder, stdout=file, check=True)
    assert json.loads((cli.folder / "redirected").read_text().removeprefix(wanted))["ok"]
    os.mkfifo(pipe := cli.folder / "pipe")
    process = cli.start(*words, pipe)
    assert (pipe.read_text(), process.wait()) == (wanted, 0)


def test_a_recording_goes_to_a_pipe_once(cli):
    (cli.folder / "stdout").symlink_to("/dev/stdout")
    recorder = cli.serve(*RECORD[1:], "--out", "stdout", command="record")
    recorder.process.terminate()
    assert json.loads(recorder.process.stdout.read()) == {"steps": [], "then": "fail"}


# Git, and other users


@pytest.mark.parametrize("dir", ["tests", "a [b]/c*", "."])
@pytest.mark.parametrize("holding", [None, "", "old.jsonl", ".gitignore"])
def test_git_ignores_llmstubs_files_and_no_others(cli, dir, holding):
    git(cli.folder, "init")
    folder = cli.folder / dir
    if holding is not None:
        folder.mkdir(parents=True, exist_ok=True)
    if holding:
        (folder / holding).write_text("*.tmp")
    git(cli.folder, "add", "."), git(cli.folder, "commit", "--allow-empty", "-m", "first")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: Stub("finish", dir=folder, name=f"s{n}").close(), range(8)))
    own = [cli.write(f"{dir}/{name}", "") for name in ("_state/x", "new.jsonl", "sub/s0.jsonl")]
    listed = git(cli.folder, "status", "-z", "-uall").split("\0")[:-1]
    assert listed == [f"?? {path.relative_to(cli.folder)}" for path in own]


def test_logs_beside_a_worktrees_own_gitignore_are_ignored(cli):
    main = cli.write("main/.gitignore", "*.tmp\n").parent
    git(main, "init"), git(main, "add", "."), git(main, "commit", "-m", "first")
    git(main, "worktree", "add", tree := cli.folder / "tree")
    Stub("finish", dir=tree).close()
    assert git(tree, "status", "-s") == ""


def test_outside_a_repository_the_users_gitignore_gains_each_line_once(cli):
    ignore = cli.write("logs/.gitignore", "*.tmp")
    for _ in range(2):
        Stub("finish", dir=ignore.parent).close()
    assert ignore.read_text() == "*.tmp\n/default.jsonl\n/_state/default/\n"


def test_its_own_list_gains_each_line_once_though_the_folder_is_emptied(cli):
    for _ in range(2):
        Stub("finish", dir=cli.folder).close()
        shutil.rmtree(cli.folder / "_state")
    assert (cli.folder / ".gitignore").read_text().count("/default.jsonl") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that are read")
def test_a_new_stub_does_not_read_the_list_of_all_earlier_ones(cli):
    Stub("finish", dir=cli.folder).close()
    with (cli.folder / ".gitignore").open("a") as listed:
        listed.write("/earlier.jsonl\n" * 1_000_000)
    before = psutil.Process().io_counters().read_chars
    Stub("finish", dir=cli.folder, name="new").close()
    assert psutil.Process().io_counters().read_chars - before < 1_000_000


def test_a_new_folder_is_private_and_a_volume_stays_readable(cli):
    (volume := cli.folder / "volume").mkdir()
    volume.chmod(0o775)
    for dir in (".llmstub", "new/logs", "volume"):
        words = ["run", "--dir", dir, "--step", "finish", "--allow-empty", "--", "true"]
        assert cli.start(*words, umask=0o022).wait() == 0
    assert [mode(cli.folder / dir) for dir in (".llmstub", "new/logs")] == [0o700, 0o700]
    assert mode(volume) == 0o775 and all(mode(path) & 0o004 for path in volume.rglob("*"))
