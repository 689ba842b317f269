"""The log is whole, written first, and survives what happens to its server and its disk."""

import http.client
import json
import os
import random
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from helpers import CHAT, ROOT, chat, chat_body, send, until

# KILL_ROUNDS=100 is the long form.
ROUNDS = int(os.environ.get("KILL_ROUNDS", 4))


def test_a_line_has_the_documented_keys_and_no_credential(cli, stub):
    server = stub("hang:0")
    secret = "s3cr3t-value"
    names = ("Authorization", "x-api-key", "api-key", "x-goog-api-key", "Cookie", "Helicone-Auth")
    headers = {
        **dict.fromkeys(names, secret),
        "X-Odd": f"Bearer {secret}",
        "Referer": f"/?token={secret}",
    }
    send(f"{server.url}{CHAT}?key={secret}&alt=sse", chat_body(), headers=headers)
    send(f"{server.url}/nowhere?api_key={secret}", b"", headers=headers)
    entry = cli.entries()[0]
    assert list(entry)[:5] == ["at", "method", "path", "call", "step"]
    assert (entry["v"], entry["index"], entry["body"]) == (1, 0, chat_body())
    assert (entry["query"], entry["headers"]["x-api-key"]) == (
        "key=[redacted]&alt=sse",
        "[redacted]",
    )
    assert b'"step":{"hang":0.0}' in cli.log().read_bytes()
    assert not any(
        secret.encode() in path.read_bytes() for path in cli.folder.rglob("*") if path.is_file()
    )
    assert (cli.folder / ".llmstub/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    ("value", "status"),
    [
        ('"half \\ud83d"', 200),
        (str(2**80), 200),
        ("[" * 253 + "]" * 253, 200),
        ('"\u2028 \x85 \\u00e9"', 200),
        ('{\r\n"a": 1.50\n}', 200),
        (f'"{"x" * 5_000_000}"', 200),
        ("NaN", 400),
        ("[" * 254 + "]" * 254, 400),
        ("[" * 5000 + "]" * 5000, 400),
    ],
    ids=lambda value: ascii(str(value)[:12]),
)
@pytest.mark.parametrize("bom", ["", "\ufeff"], ids=["", "BOM"])
def test_json_that_orjson_gets_wrong_is_kept_exactly(cli, stub, value, status, bom):
    text = f'{{"model":"\\ud83d","messages":[{{"role":"user","content":"a"}}],"x":{value}}}'
    server = stub()
    assert send(server.url + CHAT, (bom + text).encode()).status == status
    (entry,) = cli.entries()
    assert entry["body"] == json.loads(text) if status == 200 else entry["raw"] == bom + text
    for command in ("read", "show", "report"):
        cli.inline("sink", command)


def test_a_rule_sees_an_integer_over_64_bits_exactly(llmstub):
    llmstub.load("reply:no", rules=[{"when": {"field": f"seed={2**80 + 1}"}, "reply": "yes"}])
    assert [chat(llmstub, seed=2**80 + n).text for n in (0, 1)] == ["no", "yes"]


@contextmanager
def under_load(url, size=0):
    """Yields the markers of the calls that were answered, as they come in."""
    answered, stopping = [], []

    def client(_):
        with suppress(OSError, http.client.HTTPException):
            while not stopping:
                marker = os.urandom(8).hex()
                assert chat(url, marker, "x" * size).status == 200
                answered.append(marker)

    with ThreadPoolExecutor(4) as pool:
        clients = pool.map(client, range(4))
        try:
            yield answered
        finally:
            stopping.append(True)
        list(clients)


def wait_for_more(answered, more):
    enough = len(answered) + more
    until(lambda: len(answered) >= enough)


def markers(entries):
    return [entry["body"]["messages"][0]["content"] for entry in entries if entry["body"]]


def test_kill_9_under_load_loses_no_answered_request_and_needs_no_clean_up(cli):
    everything, chance = set(), random.Random(0)
    for _ in range(ROUNDS):
        server = cli.serve("--resume", "--quiet", "--step", '{"reply": "a", "repeat": 999999}')
        with under_load(server.url, 100_000) as answered:
            wait_for_more(answered, chance.randint(5, 40))
            server.process.kill()
        server.process.wait()
        everything |= set(answered)
    entries = cli.entries()
    assert everything <= set(markers(entries))
    assert [(e["call"], e["position"]) for e in entries] == [(n, n) for n in range(len(entries))]
    assert cli("sink", "read").json["requests"] == len(entries)


def test_swaps_under_load_lose_nothing_and_start_each_script_at_its_first_step(cli, stub):
    server = stub()
    with under_load(server.url) as answered:
        for number in range(20):
            server.load({"reply": str(number), "repeat": 999999})
            wait_for_more(answered, 5)
    entries, positions = cli.entries(), {}
    assert sorted(markers(entries)) == sorted(answered)
    for entry in (entry for entry in entries if entry["load"]):
        assert entry["step"] == {"reply": str(entry["load"] - 1)}
        assert entry["position"] == next(positions.setdefault(entry["load"], count()))


def test_a_torn_line_is_moved_aside_and_the_count_goes_on(cli, stub):
    with stub() as first:
        chat(first)
    with cli.log().open("ab") as log:
        log.write(torn := b'{"at":"2026-01-01T00:00:00Z","method":"PO')
    chat(stub())
    assert [entry["call"] for entry in cli.entries()] == [0, 1]
    assert (cli.folder / ".llmstub/_state/default/torn").read_bytes() == torn + b"\n"


@pytest.mark.parametrize("how", ["deleted", "rotated", "truncated", "folder deleted"])
def test_the_log_goes_on_when_it_is_taken_away(cli, stub, how):
    server = stub("reply:a", "reply:b")
    chat(server), send(server.url + CHAT, b"{")
    {
        "deleted": cli.log().unlink,
        "rotated": lambda: cli.log().rename(cli.folder / "old"),
        "truncated": lambda: os.truncate(cli.log(), 0),
        "folder deleted": lambda: shutil.rmtree(cli.log().parent),
    }[how]()
    assert chat(server, "later").text == "b"
    assert [(entry["call"], entry["index"]) for entry in cli.entries()] == [(0, 1)]
    assert "deleted or rotated with 2 requests" in cli.inline("sink", "read").err
    assert "1 problem were removed" in cli.inline("sink", "check", code=1).err
    assert cli.inline("list").json["stubs"][0]["running"]


@pytest.mark.skipif(sys.platform != "linux", reason="changes another process's limits")
def test_a_call_that_cannot_be_logged_is_refused_and_the_sink_says_so(cli):
    server = cli.serve("--step", "reply:a", "--step", "reply:b", "--step", "reply:c")
    health, pid, unlimited = (
        f"{server.url}/_llmstub/health",
        server.process.pid,
        resource.RLIM_INFINITY,
    )
    chat(server)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (cli.log().stat().st_size + 100, unlimited))
    refused = chat(server)
    assert (refused.status, send(health).status) == (507, 503)
    assert "Cannot write to the log" in refused.json["error"]["message"]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert (send(health).status, chat(server).text) == (200, "b")
    assert [entry["call"] for entry in cli.entries()] == [0, 1]
    for way in ([], ["--url", server.url]):
        assert (
            "1 request could not be written"
            in cli.inline("sink", "read", *way, "--expect-max", 2, code=3).err
        )
        assert cli.inline("sink", "read", *way, "--expect-min", 2).json["missing"] == 1
        assert cli.inline("sink", "check", *way, code=1).json["missing"] == 1


def test_files_of_format_1_open_and_resume(cli):
    """tests/data/format-1 was written by the first release, and must never be changed."""
    shutil.copytree(ROOT / "tests/data/format-1", cli.folder / ".llmstub")
    assert cli.inline("sink", "read", "--contains", "héllo").json["requests"] == 4
    assert [p["code"] for p in cli.inline("sink", "check", code=1).json["problems"]] == [
        "request_malformed"
    ]
    assert "the client hung up" in cli.inline("sink", "show").out
    server = cli.serve("--resume")
    assert (server.info["earlier_requests"], chat(server).text) == (6, "resumed")


def test_an_emptied_log_does_not_pass_for_one_without_the_request(cli, stub):
    chat(server := stub(), "secret")
    os.truncate(cli.log(), 0)
    for way in (["--url", server.url], []):
        cli.inline("sink", "read", *way, "--contains", "secret", "--expect-max", 0, code=3)
    cli.inline("sink", "read", "--expect-max", 0, "--since", 0)


def test_a_server_whose_folder_was_deleted_before_any_call_can_be_found_again(cli, stub):
    server = stub()
    shutil.rmtree(cli.log().parent)
    chat(server)
    assert cli.inline("stop").json["stopped"] == ["default"]


@pytest.mark.skipif(sys.platform != "linux", reason="changes another process's limits")
def test_a_failed_write_leaves_no_part_of_its_line(cli):
    server = cli.serve("--step", "reply:a", "--step", "reply:b")
    pid, unlimited = server.process.pid, resource.RLIM_INFINITY
    # The limit holds for every file, so the log is made the largest by far.
    chat(server, "x" * 100_000)
    whole = cli.log().read_bytes()
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (len(whole) + 100, unlimited))
    assert chat(server).status == 507
    assert cli.log().read_bytes() == whole


@pytest.mark.parametrize(("saved", "text"), [("old", "old 2"), ("new", "new 1")])
def test_resume_starts_over_if_the_saved_script_is_not_the_one_that_played(cli, saved, text):
    """A crash in the middle of a swap leaves the new script beside the old one's position."""
    server = cli.serve("--step", "reply:old 1", "--step", "reply:old 2")
    chat(server)
    server.process.kill()
    server.process.wait()
    script = Path(server.info["path"])
    script.write_bytes(script.read_bytes().replace(b"old", saved.encode()))
    assert chat(cli.serve("--resume")).text == text
