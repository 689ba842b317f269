"""Large answers and bodies, and slow regexes. Their time and memory are in the benchmark."""

import gzip
import json
import re
import signal
from urllib.parse import quote

import psutil
import pytest
from helpers import CHAT, assistant, chat, chat_body, codes, connect, send, until, wire
from hypothesis import given
from hypothesis import strategies as st

from llmstub import error, reply
from llmstub.core import limits, search
from llmstub.dialects.embeddings import embed

SLOW = "(a|aa)+$"
NEARLY = "a" * 60 + "!"


@pytest.fixture
def little_patience(monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.05)


def test_a_stream_that_is_rendered_as_it_is_sent_comes_whole(stub):
    text = "word " * 1000
    answer = chat(stub(reply(text)), stream=True, n=8)
    assert len(answer.body) > 2 * limits.MB and answer.body.endswith(b"data: [DONE]\n\n")
    texts = [""] * 8
    for event in answer.events:
        for choice in event["choices"]:
            texts[choice["index"]] += choice["delta"].get("content") or ""
    assert texts == [text] * 8


def test_an_error_comes_in_its_place_far_into_a_large_stream(stub):
    events = chat(stub(error("overloaded", reply="a " * 9000, after=8000)), stream=True).events
    assert len(events) == 8002 and events[-1]["error"]["code"] == "server_is_overloaded"


def test_a_large_batch_of_embeddings_is_sent_as_it_is_made(stub):
    url, texts = stub().base_url + "/embeddings", [f"text {n}" for n in range(60)]
    batch = send(url, {"input": texts, "dimensions": 8192})
    alone = send(url, {"input": texts[-1], "dimensions": 8192})
    assert "content-length" in alone.headers and "content-length" not in batch.headers
    assert [item["index"] for item in batch.json["data"]] == list(range(60))
    assert batch.json["data"][-1]["embedding"] == alone.json["data"][0]["embedding"]


def test_a_letter_that_only_newer_pythons_know_is_embedded_alike_on_all():
    kawi, garay_capital, garay_small = "\U00011f04", "\U00010d50", "\U00010d70"
    assert embed(f"a{kawi}b", 8) != embed("a b", 8) == embed("A\U0001fae8B", 8)
    assert embed(garay_capital, 8) != embed(garay_small, 8)
    assert embed("Straße Δ", 8) == embed("STRASSE δ", 8)


@pytest.mark.parametrize("byte", [b"\0", b"\x01", b"\x80"])
def test_of_a_large_binary_body_the_start_is_kept_and_the_loss_is_told(cli, stub, byte):
    packed = gzip.compress(byte * 3 * limits.MB)
    assert send(stub().url + CHAT, packed, headers={"content-encoding": "gzip"}).status == 400
    assert len(cli.entries()[0]["raw"]) == limits.BINARY_BYTES
    done = cli.inline("sink", "read", "--contains", "x", "--expect-max", 0, code=3)
    assert "could not be kept" in done.err


def test_a_large_body_of_text_that_is_not_json_is_kept_whole(cli, stub):
    text = json.dumps(chat_body("é" * limits.MB), ensure_ascii=False)[:-9]
    send(stub().url + CHAT, text.encode())
    assert cli.entries()[0]["raw"] == text


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ("finish", {"rules": [{"when": {"regex": SLOW}, "reply": "a"}]}),
        (reply("a", expect={"regex": SLOW}), {}),
        (reply("${x}", capture={"x": SLOW}), {"allow": ["regex_too_slow"]}),
    ],
    ids=["when", "expect", "capture"],
)
def test_a_slow_regex_in_a_script_is_a_problem_and_no_miss(stub, little_patience, step, options):
    server = stub(step, **options)
    assert chat(server, NEARLY).status == 400
    assert codes(server.requests[0].problems) == ["regex_too_slow"]
    assert chat(server, "aa").status == 200


def test_a_slow_capture_has_its_limit_while_a_call_is_placed_too(stub, little_patience):
    server = stub(reply("${x}", capture={"x": SLOW}), "finish", advance="history")
    assert chat(server, NEARLY, assistant("b"), "more").status == 400
    assert codes(server.requests[0].problems) == ["regex_too_slow"]


def test_a_slow_regex_in_a_filter_is_an_error_and_no_miss(cli, stub, little_patience):
    server = stub()
    chat(server, NEARLY)
    done = cli.inline("sink", "read", "--regex", SLOW, "--expect-max", 0, code=2)
    assert "took over" in done.err
    assert send(f"{server.url}/_llmstub/stubs/default/requests?regex={quote(SLOW)}").status == 400


def test_calls_are_answered_and_sigterm_is_heeded_during_a_slow_search(cli):
    server = cli.serve("--step", "reply:hi", "--quiet")
    for _ in range(1500):  # Each is within the limit, and together they take minutes.
        chat(server, "a" * 25 + "!")
    with connect(server) as client:
        target = f"/_llmstub/stubs/default/requests?regex={quote(SLOW)}"
        client.sendall(f"GET {target} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
        until(lambda: "_regex" in open_libraries(server))
        assert chat(server).text == "hi"
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0


def open_libraries(server):
    return " ".join(mapped.path for mapped in psutil.Process(server.process.pid).memory_maps())


@given(
    st.lists(st.sampled_from(["a", "d", "{d}", "{e<=1}", "{1,2}", "{,2}", "{", "}", r"\{", "."])),
    st.text("ad{}e<=1", max_size=8),
)
def test_a_regex_means_what_it_does_in_python(pieces, text):
    pattern = "a" + "".join(pieces[:4])
    try:
        wanted = [found.span() for found in re.finditer(pattern, text + pattern)]
    except re.error:
        return
    assert [found.span() for found in search.matches_in(pattern, [text + pattern])] == wanted


@pytest.mark.parametrize(("text", "calls"), [(NEARLY, 8), ("quick", 30)])
def test_a_reader_waits_for_the_calls_that_are_queued_behind_others(
    stub, little_patience, text, calls
):
    one = stub("reply:a", rules=[{"when": {"regex": SLOW}, "reply": "b"}])
    with connect(one) as client:
        client.sendall(wire(chat_body(NEARLY)) + wire(chat_body(text)) * calls)
        assert len(one.requests) == 1 + calls
