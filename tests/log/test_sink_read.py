"""`sink read` and `sink check`, on local files and through a URL."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import CHAT, calling, chat, chat_body, offering, result, send, user
from hypothesis import given
from hypothesis import strategies as st

from llmstub import Stub
from llmstub.core.errors import Unavailable
from llmstub.core.match import Match
from llmstub.log import reader
from llmstub.log.files import Files
from llmstub.log.source import LocalSource
from llmstub.trace.query import Query, Search


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    with Stub("reply:our own words", dir=folder) as server:
        chat(server, {"role": "developer", "content": "Be brief."}, 'say "é"\ntwice', max_tokens=1)
        arguments = json.dumps({"path": "naïve\tfile"})
        chat(
            server,
            "go",
            calling("a", arguments=arguments),
            result("a", "boom"),
            tools=offering("f"),
        )
        send(
            f"{server.url}/v1/responses",
            {"model": "other", "input": "boom"},
            headers={"X-Team": "a"},
        )
        yield {"files": ["--dir", folder], "url": ["--url", server.url]}


@pytest.mark.parametrize("way", ["files", "url"])
@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        ([], [0, 1, 2]),
        (["--contains", 'say "é"\ntwice'], [0]),
        (["--contains", "naïve\tfile"], [1]),
        (["--contains", '"max_tokens": 1'], [0]),
        (["--contains", '"max_tokens":1'], [0]),
        (["--contains", "role"], []),
        (["--contains", "null"], []),
        (["--contains", "our own words"], []),
        (["--contains", "our own words", "--with-step"], [0, 1, 2]),
        (["--contains", "boom", "--contains", "go"], [1]),
        (["--not-contains", "boom"], [0]),
        (["--regex", "^bo+m$"], [1, 2]),
        (["--contains", "boom", "--role", "tool"], [1]),
        (["--contains", "brief", "--role", "system"], [0]),
        (["--contains", "go", "--latest"], []),
        (["--field", "messages.0.role=developer"], [0]),
        (["--field", "max_tokens=true"], []),
        (["--model", "other"], [2]),
        (["--path", "/v1/chat"], [0, 1]),
        (["--has-tools"], [1]),
        (["--has-tools", "false"], [0, 2]),
        (["--offers-tool", "f"], [1]),
        (["--header", "x-team=a"], [2]),
        (["--since", "1"], [1, 2]),
        (["--hung-up"], []),
    ],
    ids=str,
)
def test_a_filter_finds_just_its_requests(cli, logged, way, flags, calls):
    lines = cli.inline("sink", "read", *logged[way], *flags, "--raw").out.split("\n")[:-1]
    assert [json.loads(line)["call"] for line in lines] == calls


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--contains", ""], "contains is empty"),
        (["--regex", "("], "The regex '(' is not valid"),
        (["--role", "human"], "'human' is not a role"),
        (["--model", "a", "--model", "b"], "--model is given more than once"),
        (["--contain", "a"], "Did you mean '--contains'"),
        (["--header", "authorization=a"], "is redacted, so it cannot be matched"),
        (["--expect-min", "2", "--expect-max", "1"], "No count is"),
        (["--expect-min", "-1"], "must be a whole number"),
        (["--wait", "nan"], "must be a number of seconds"),
        (["--since", "now"], "must be load, start, all or a call number"),
        (["--name", "../x"], "is not a valid stub name"),
        (["--name", ""], "--name is empty"),
    ],
    ids=str,
)
def test_a_wrong_filter_is_exit_2_and_never_ignored(cli, logged, flags, words):
    done = cli.inline("sink", "read", *logged["files"], *flags, code=2)
    assert words in done.err and done.json["ok"] is False


def test_the_result_counts_shows_and_saves(cli, logged):
    found = cli.inline(
        "sink", "read", *logged["files"], "--show", 1, "--save", "new/folder/all"
    ).json
    assert {**found, "last": len(found["last"])} == {
        "ok": True,
        "requests": 3,
        "paths": {CHAT: 2, "/v1/responses": 1},
        "last": 1,
        "earlier": 0,
        "saved": str(cli.folder / "new/folder/all"),
    }
    log = logged["files"][1] / "default.jsonl"
    assert (
        "a stub's log or state"
        in cli.inline("sink", "read", *logged["files"], "--save", log, code=2).err
    )
    assert (cli.folder / "new/folder/all").read_bytes() == log.read_bytes()


def test_a_miss_is_exit_1_and_says_when_with_step_would_hit(cli, logged):
    read = ["sink", "read", *logged["files"]]
    assert (
        "--with-step"
        in cli.inline(*read, "--contains", "own words", "--expect-min", 1, code=1).json["hint"]
    )
    assert (
        "expected at most 2"
        in cli.inline(*read, "--expect-max", 2, "--wait", 600, code=1).json["error"]
    )
    cli.inline(*read, "--contains", "never", "--wait", 0.01, code=1)
    cli.inline(*read, "--contains", "never", "--wait", 0.01, "--expect-max", 0)


def test_a_name_with_no_log_is_exit_3_and_a_dead_url_never_reads_files(cli, logged, stub):
    for way in logged.values():
        assert (
            "Did you mean 'default'"
            in cli.inline("sink", "read", *way, "--name", "defualt", code=3).err
        )
    (server := stub()).close()
    assert "Cannot reach" in cli("sink", "read", code=3, env={"LLMSTUB_URL": server.url}).err


def test_wait_returns_once_the_request_has_come(cli, stub):
    server = stub()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cli, "sink", "read", "--contains", "late", "--wait", 60)
        chat(server, "early"), chat(server, "late")
        assert waiting.result().json["requests"] == 1


def test_an_earlier_run_neither_passes_nor_fails_this_one(cli, stub):
    with closing(stub()) as first:
        chat(first, "old"), send(first.url + "/nowhere", {})
    chat(stub(), "new")
    old = cli.inline("sink", "read", "--contains", "old", "--expect-min", 1, code=1)
    assert old.json["earlier"] == 2 and "--since all" in old.err
    assert cli.inline("sink", "read", "--contains", "new", "--expect-min", 1).err == ""
    cli.inline("sink", "read", "--contains", "old", "--expect-min", 1, "--since", "start", code=1)
    cli.inline("sink", "check")
    assert "route_unknown" in cli.inline("sink", "check", "--since", 0, code=1).err


def test_check_fails_on_no_call_on_unplayed_steps_and_on_a_problem(cli, stub):
    server = stub("reply:a", "reply:b")
    assert "got no call" in cli.inline("sink", "check", code=1).json["error"]
    cli.inline("sink", "check", "--allow-empty")
    chat(server)
    cli.inline("sink", "check")
    assert "from step 2" in cli.inline("sink", "check", "--all-played", code=1).json["error"]
    send(server.url + CHAT, b"{")
    (problem,) = cli.inline("sink", "check", "--url", server.url, code=1).json["problems"]
    assert (problem["call"], problem["code"]) == (1, "request_malformed")


@pytest.mark.parametrize(
    "save",
    [
        lambda log: b"\xef\xbb\xbf" + log.replace(b"\n", b"\r\n\r\n"),
        lambda log: log.decode().encode("utf-16"),
        lambda log: log.rstrip(),
        lambda log: log + b'{"at":"2026-01-01T00:00:00Z","method":"POST","step":{}',
    ],
    ids=["BOM and CRLF", "UTF-16", "no last newline", "unfinished line"],
)
def test_a_log_reads_the_same_however_it_was_saved(cli, logged, save):
    clean = (logged["files"][1] / "default.jsonl").read_bytes()
    cli.write(".llmstub/default.jsonl", save(clean))
    assert cli.inline("sink", "read", "--raw").out.encode() == clean


@pytest.mark.parametrize("damage", [b'{"call": 1, "pa', b"[]", b'{"call":1,"path":"/","v":2}'])
def test_a_damaged_line_is_an_error_that_names_it(cli, logged, damage):
    first, _, last, _ = (logged["files"][1] / "default.jsonl").read_bytes().split(b"\n")
    cli.write(".llmstub/default.jsonl", b"\n".join([first, damage, last, b""]))
    for command in (["read", "--contains", "absent"], ["check", "--since", 2], ["show"]):
        assert "default.jsonl, line 2 cannot be read" in cli.inline("sink", *command, code=3).err


def test_any_change_to_a_log_reads_or_is_an_explained_error(logged, tmp_path):
    clean, files = (logged["files"][1] / "default.jsonl").read_bytes(), Files(tmp_path, "a")

    @given(st.integers(0, len(clean)), st.integers(0, 30), st.binary(max_size=4))
    def holds(at, length, instead):
        (tmp_path / "a.jsonl").write_bytes(clean[:at] + instead + clean[at + length :])
        try:
            found = list(Search(LocalSource(files), Query(Match({"latest": True}))).read())
        except Unavailable as error:
            assert "cannot be read" in error.message
        else:
            assert len(found) <= 3

    holds()


def test_the_prefilter_of_large_logs_never_hides_a_match(stub, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PREFILTER_FROM", 0)
    server, source = stub(), LocalSource(Files(tmp_path / ".llmstub", "default"))
    alphabet = st.sampled_from([*'ab "\\/\n\x00\x7f:,<é中😀\u2028\ud83d', "\\u0041"])
    texts = st.lists(alphabet, min_size=1, max_size=6).map("".join)

    @given(texts, texts, st.booleans(), st.booleans())
    def holds(text, around, nested, escapes_more):
        said = around + text + around
        if nested:
            said = json.dumps({"a": said})
            said = said.replace("/", "\\/").replace("<", "\\u003C") if escapes_more else said
        send(server.url + CHAT, json.dumps(chat_body(user(said)), indent=1).encode())
        call = server.requests[-1].call
        assert [r.call for r in Search(source, Query(Match({"contains": text}), call)).read()] == [
            call
        ]

    holds()


def test_calls_from_before_a_swap_pass_nothing(cli, stub):
    chat(server := stub())
    server.load("reply:next job")
    for command in (["read", "--expect-min", 1], ["check"]):
        assert " loaded" in cli.inline("sink", *command, code=1).err
