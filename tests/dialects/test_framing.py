"""Events as bytes, and those bytes as events again."""

import pytest

from llmstub.dialects.framing import Event, JsonArray, ServerSentEvents

EVENTS = [Event({"a": "é\n"}, "first"), Event({"b": 2})]
DATA = ['{"a":"é\\n"}'.encode(), b'{"b":2}']


def framed(framing):
    frames = [framing.frame(event, index == 0) for index, event in enumerate(EVENTS)]
    return b"".join(frames) + framing.closing


@pytest.mark.parametrize(
    ("quirks", "expected"),
    [
        ([], b"event: e\ndata: {}\n\n"),
        (["crlf"], b"event:e\r\ndata:{}\r\n\r\n"),
        (["keepalive"], b": keep-alive\n\nevent: e\ndata: {}\n\n"),
    ],
)
def test_the_bytes_of_a_server_sent_event(quirks, expected):
    assert ServerSentEvents(quirks).frame(Event({}, "e"), is_first=True) == expected


@pytest.mark.parametrize("framing", [ServerSentEvents(), ServerSentEvents(["crlf"]), JsonArray()])
def test_events_come_back_wherever_the_bytes_were_divided(framing):
    stream = framed(framing)
    for middle in range(len(stream)):
        first, rest = framing.split(stream[:middle])
        second, rest = framing.split(rest + stream[middle:])
        assert first + second + framing.split_rest(rest, ended_cleanly=True) == DATA


def test_the_data_lines_of_one_event_are_joined():
    assert ServerSentEvents().split(b"data: a\n: note\ndata: b\n\nda") == ([b"a\nb"], b"da")


def test_a_last_event_with_no_blank_line_counts_only_if_it_is_whole():
    framing = ServerSentEvents()
    assert framing.split_rest(b"data: {}\n", ended_cleanly=True) == [b"{}"]
    assert framing.split_rest(b"data: {}\n", ended_cleanly=False) == []
    assert framing.split_rest(b'data: {"a', ended_cleanly=True) == []


def test_an_array_that_was_cut_between_items_keeps_those_that_came():
    assert JsonArray().split_rest(b"[" + DATA[0] + b",\r\n", ended_cleanly=False) == DATA[:1]
