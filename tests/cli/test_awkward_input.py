"""Input that is unusual, but whose meaning is plain."""

import json
import os

from helpers import chat, until

from llmstub.core import limits


def test_a_number_may_be_in_quotes(stub):
    server = stub({"status": "429", "hang": "0.01", "retry_after": "2", "repeat": "2"}, "reply:a")
    assert [chat(server).status for _ in range(3)] == [429, 429, 200]


def test_import_reads_roles_in_capitals(cli):
    cli.write(
        "saved.json", [{"role": "USER", "content": "a"}, {"role": "ASSISTANT", "content": "b"}]
    )
    cli.inline("import", "saved.json", "--out", "script.json")
    assert json.loads((cli.folder / "script.json").read_text()) == [{"reply": "b"}]


def test_import_writes_no_script_that_is_too_large_to_load(cli):
    turn = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b" * 9 * limits.MB}]
    cli.write("saved.json", turn * 2)
    said = cli.inline("import", "saved.json", "--out", "script.json", code=2).err
    assert "With step 2 the script would pass the limit of 16 MB" in said
    assert not (cli.folder / "script.json").exists()


def test_a_script_that_would_pass_the_limit_if_indented_resumes(cli):
    value = [0] * 200_000
    for _ in range(85):
        value = [value]
    script = cli.write("deep.json", ["reply:a", "reply:b", {"tool": "f", "args": {"a": value}}])
    server = cli.serve("--script", script)
    assert os.path.getsize(server.info["path"]) < limits.SCRIPT_BYTES
    chat(server)
    server.process.kill()
    server.process.wait()
    assert chat(cli.serve("--resume")).text == "b"


def test_with_no_standard_streams_the_log_holds_only_calls(cli):
    cli.start("serve", "--port", 0, "--step", "reply:a", preexec_fn=lambda: os.closerange(0, 3))
    journal = cli.folder / ".llmstub/_state/default/events.jsonl"
    until(lambda: journal.exists() and journal.read_text())
    url = json.loads(journal.read_text())["state"]["server"]["url"]
    assert [chat(url).text for _ in range(2)] == ["a", "a"]
    cli.inline("stop")
    assert [entry["call"] for entry in cli.entries()] == [0, 1]
