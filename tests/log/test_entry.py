"""One line of the log, written and read."""

import json
from dataclasses import replace

import pytest

from llmstub.core.fastjson import dumps
from llmstub.log.entry import LogEntry, whole_line

CHAT = "/v1/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def line_with(**keys):
    return json.dumps({"call": 0, "path": CHAT, **keys}).encode()


def test_every_field_comes_back():
    problems, warnings, waived = ([{"code": code, "message": "m"}] for code in "abc")
    entry = LogEntry(7, CHAT, "PUT", step={"reply": "é"}, load=1, index=2, position=0, rule=0)
    entry = replace(entry, problems=problems, warnings=warnings, waived=waived, status=None)
    entry = replace(entry, usage=[1, 2], next=[3, []], headers={"a": "b"}, query="q=1")
    entry = replace(entry, raw="", raw_base64="/w==", body=BODY)
    read = LogEntry.decode(entry.encode(dumps, dumps(BODY)))
    assert replace(read, at=None, time=None, line=b"") == entry


def test_a_plain_call_has_few_keys_and_its_body_as_it_came():
    line = LogEntry(0, CHAT).encode(dumps, b'{"n": 1.10}')
    assert (
        " ".join(json.loads(line)) == "at method path call step v time load index next headers body"
    )
    assert line.endswith(b',"body":{"n": 1.10}}\n')


def test_a_key_from_a_later_release_is_passed_over():
    assert LogEntry.decode(line_with(call=3, novel=True)).call == 3


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b'{"call": 0', "not JSON"),
        (line_with(call=True), "no call number"),
        (line_with(v=2), "needs a newer llmstub"),
        (line_with(path=None), "its path"),
        (line_with(headers=[]), "its headers"),
        (line_with(problems=[{"code": "a"}]), "lacks its code or message"),
    ],
)
def test_a_damaged_line_says_what_is_wrong(line, why):
    with pytest.raises(ValueError, match=why):
        LogEntry.decode(line)


def test_no_torn_line_passes_for_a_whole_one():
    line = LogEntry(5, CHAT).encode(dumps, dumps(BODY)).rstrip()
    assert whole_line(line)["call"] == 5
    assert not any(whole_line(line[:end]) for end in range(len(line)))
    assert whole_line(dumps(BODY)) is None


def test_only_the_agents_own_conversation_is_a_turn():
    assert LogEntry(0, CHAT, body=BODY).is_turn
    assert not LogEntry(0, CHAT, body=BODY, rule=0).is_turn
    assert not LogEntry(0, CHAT, body=[]).is_turn
    assert not LogEntry(0, "/v1/embeddings", body={"model": "m", "input": "hi"}).is_turn
