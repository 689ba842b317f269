"""What the real SDKs see of each error, fault and quirk."""

import json
import time

import anthropic
import pytest
from helpers import (
    answer_on,
    begin,
    chain,
    chat,
    chat_body,
    codes,
    offering,
    raised_by,
    read_until,
    rest_of,
)
from sdks import SDKS, call, each_dialect, plain_and_streamed

from llmstub import error, fault, hang, hold, status, tool
from llmstub.core import kinds

# Older releases of the SDK have another name for it.
TOO_LARGE = (
    "ContentTooLargeError" if hasattr(anthropic, "ContentTooLargeError") else "RequestTooLargeError"
)

TEXT = "one two three four"
STATUSES = {  # OpenAI, Anthropic, Gemini; then the class that the first two raise.
    "auth": (401, 401, 400, "AuthenticationError", "AuthenticationError"),
    "permission": (403, 403, 403, "PermissionDeniedError", "PermissionDeniedError"),
    "model_not_found": (404, 404, 404, "NotFoundError", "NotFoundError"),
    "context_length": (400, 400, 400, "BadRequestError", "BadRequestError"),
    "content_filter": (400, 400, 400, "BadRequestError", "BadRequestError"),
    "too_large": (413, 413, 413, "APIStatusError", TOO_LARGE),
    "rate_limit": (429, 429, 429, "RateLimitError", "RateLimitError"),
    "insufficient_quota": (429, 400, 429, "RateLimitError", "BadRequestError"),
    "server_error": (500, 500, 500, "InternalServerError", "InternalServerError"),
    "overloaded": (503, 529, 503, "InternalServerError", "OverloadedError"),
    "bad_gateway": (502, 502, 502, "InternalServerError", "InternalServerError"),
}

# The quirks that an official SDK's stream helper does not survive.
BREAKS = {
    ("chat", "no_tool_index"): "TypeError",
    ("anthropic", "no_usage"): "AttributeError",
    ("gemini", "keepalive"): "UnknownApiResponseError",
    ("gemini", "crlf"): "UnknownApiResponseError",
}


@each_dialect
@plain_and_streamed
def test_each_error_raises_the_sdks_own_class(llmstub, dialect, stream):
    column = {"anthropic": 1, "gemini": 2}.get(dialect, 0)
    llmstub.load(*map(error, kinds.ERRORS))
    with SDKS[dialect](llmstub.url) as sdk:
        for kind in kinds.ERRORS:
            raised, code = raised_by(sdk.ask, stream), STATUSES[kind][column]
            if dialect == "gemini":
                assert (raised.code, chain(raised)[0]) == (
                    code,
                    "ServerError" if code >= 500 else "ClientError",
                )
            else:
                assert (raised.status_code, chain(raised)[0]) == (
                    code,
                    STATUSES[kind][3 + column],
                )


@each_dialect
def test_each_error_can_come_inside_a_stream(llmstub, dialect):
    llmstub.load(*(error(kind, reply=TEXT, after=2) for kind in kinds.ERRORS))
    with SDKS[dialect](llmstub.url) as sdk:
        for _ in kinds.ERRORS:
            sdk.seen = ""
            assert {"APIError", "APIStatusError"} & {
                c.__name__ for c in type(raised_by(sdk.drain)).__mro__
            }
            assert sdk.seen == "one two"


def test_a_failed_responses_stream_ends_with_response_failed(llmstub):
    llmstub.load(error("overloaded", reply=TEXT, after=1))
    events = call(llmstub, "responses", True).events
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


@each_dialect
@pytest.mark.parametrize(
    "step", [error("rate_limit", retry_after=0.01), status(503, retry_after=0.01)]
)
def test_an_sdks_retry_takes_the_next_step(llmstub, dialect, step):
    llmstub.load(step, "reply:second")
    with SDKS[dialect](llmstub.url, retries=2) as sdk:
        assert sdk.ask(False).text == "second"
    assert len(llmstub.requests) == 2


def test_retry_after_is_in_both_headers_or_in_geminis_body(llmstub):
    llmstub.load(error("rate_limit", retry_after=0.01))
    headers = chat(llmstub).headers
    assert (headers["retry-after"], headers["retry-after-ms"]) == ("1", "10")
    reply = call(llmstub, "gemini")
    assert reply.json["error"]["details"][-1]["retryDelay"] == "0.01s"
    assert "retry-after" not in reply.headers


def test_status_sends_the_body_and_headers_as_given(llmstub):
    llmstub.load('status:429:{"a":1}', status(418, "<p>tea", headers={"X-Pot": 2}), "status:204")
    replies = [chat(llmstub) for _ in range(3)]
    assert [(r.status, r.body) for r in replies] == [
        (429, b'{"a":1}'),
        (418, b"<p>tea"),
        (204, b""),
    ]
    assert (replies[1].headers["x-pot"], replies[1].headers["content-type"][:9]) == (
        "2",
        "text/html",
    )


@each_dialect
@pytest.mark.parametrize(
    ("kind", "cause"), [("cut", "RemoteProtocolError"), ("reset", "ReadError")]
)
def test_cut_and_reset_raise_after_their_pieces_every_time(llmstub, dialect, kind, cause, capfd):
    llmstub.load(fault(kind, reply=TEXT, after=3))
    with SDKS[dialect](llmstub.url) as sdk:
        for _ in range(5):
            sdk.seen = ""
            assert cause in chain(raised_by(sdk.drain))
            assert sdk.seen == "one two three"
        assert cause in chain(raised_by(sdk.ask, False))
    assert capfd.readouterr().err == ""


def test_reset_with_no_after_sends_no_byte(llmstub):
    llmstub.load("fault:reset")
    with begin(llmstub) as client, pytest.raises(ConnectionResetError):
        client.recv(1)


@each_dialect
@pytest.mark.parametrize(
    ("step", "seen"), [(fault("truncate", reply=TEXT), "one two"), (fault("empty"), "")]
)
def test_truncate_and_empty_pass_for_an_answer(llmstub, dialect, step, seen):
    llmstub.load(step)
    with SDKS[dialect](llmstub.url) as sdk:
        sdk.drain()
    assert sdk.seen == seen
    body = call(llmstub, dialect, True).body
    assert not any(
        end in body for end in (b"[DONE]", b"message_stop", b"response.completed", b"STOP")
    )


@each_dialect
def test_malformed_and_error_in_200_raise_in_a_stream(llmstub, dialect):
    llmstub.load(fault("malformed", reply=TEXT, after=1), "fault:error_in_200")
    with SDKS[dialect](llmstub.url) as sdk:
        assert "JSONDecodeError" in chain(raised_by(sdk.drain))
        assert "error" in str(raised_by(sdk.drain)).lower()
    assert sdk.seen == "one"


@each_dialect
def test_faults_on_a_plain_answer_end_cleanly_with_status_200(llmstub, dialect):
    llmstub.load(
        *(fault(kind, reply=TEXT) for kind in ("truncate", "malformed", "empty", "error_in_200"))
    )
    truncated, malformed, empty, failed = replies = [call(llmstub, dialect) for _ in range(4)]
    assert {reply.status for reply in replies} == {200}
    for reply in (truncated, malformed):
        assert reply.body.startswith(b"{") and isinstance(
            raised_by(json.loads, reply.body), ValueError
        )
    assert (empty.body, "message" in failed.json["error"]) == (b"", True)


@each_dialect
@pytest.mark.parametrize(
    "quirk", [quirk for quirk in kinds.QUIRKS if quirk not in ("no_parts", "no_candidates")]
)
def test_a_quirk_leaves_the_answer_whole_or_is_said_not_to_apply(shared, dialect, quirk):
    shared.load(tool("weather", {"city": "Åre"}, reply="héllo 🙂 you", quirks=[quirk]))
    with SDKS[dialect](shared.url) as sdk:
        if breaks := BREAKS.get((dialect, quirk)):
            assert chain(raised_by(sdk.ask, True))[0] == breaks
            return
        said = sdk.ask(True)
    assert (said.text, said.calls) == ("héllo 🙂 you", [("weather", {"city": "Åre"})])
    idle = quirk in ("empty_choices", "no_tool_index") and dialect != "chat"
    assert codes(shared.requests[-1].warnings) == ["step_not_applicable"] * idle


def test_each_quirk_shows_on_the_wire(shared):
    def stream(quirk):
        shared.load(tool("f", {"long": "x" * 30}, reply="é", quirks=[quirk]))
        return chat(shared, stream=True, stream_options={"include_usage": True})

    def deltas(quirk):
        return [choice["delta"] for event in stream(quirk).events for choice in event["choices"]][
            1:-1
        ]

    assert stream("keepalive").body.startswith(b": keep-alive\n\ndata: ")
    assert stream("crlf").body.endswith(b"}\r\n\r\ndata:[DONE]\r\n\r\n")
    assert stream("empty_choices").events[0]["choices"] == []
    assert b"usage" not in stream("no_usage").body
    assert not any("index" in delta["tool_calls"][0] for delta in deltas("no_tool_index")[1:])
    assert [list(delta) for delta in deltas("whole_tool_calls")] == [
        ["content"],
        ["tool_calls"],
    ]
    assert deltas("text_after_tools")[-1] == {"content": "é"}
    stream("split_bytes")
    with begin(shared, chat_body(stream=True)) as client:
        assert b'"content":"\xc3\r\n' in read_until(client, b"\r\n0\r\n\r\n")


@pytest.mark.parametrize(
    ("step", "dialect", "stream", "words"),
    [
        (
            error("overloaded", reply="a", after=1),
            "chat",
            False,
            "after needs a stream",
        ),
        (
            fault("truncate", reply="a", after=5),
            "chat",
            True,
            "after is 5 but the answer has 1 piece",
        ),
        ({"reply": "a", "quirks": ["crlf"]}, "chat", False, "crlf needs a stream"),
        (
            {"reply": "a", "quirks": ["whole_tool_calls"]},
            "chat",
            True,
            "needs a tool call",
        ),
        (tool("f", '{"a'), "gemini", False, "must be a JSON object here"),
        (tool("f", ""), "anthropic", False, "must be a JSON object here"),
    ],
)
def test_a_step_that_cannot_apply_is_never_dropped_silently(shared, step, dialect, stream, words):
    shared.load(step, allow=["tool_not_offered"])
    call(shared, dialect, stream)
    (warning,) = shared.requests[-1].warnings
    assert warning["code"] == "step_not_applicable" and words in warning["message"]


def test_broken_arguments_and_scripted_ids_are_sent_as_written(llmstub):
    llmstub.load(tool("f", '{"path": "/tm', id="same"))
    (sent,) = chat(llmstub, tools=offering("f")).message["tool_calls"]
    assert (sent["id"], sent["function"]["arguments"]) == ("same", '{"path": "/tm')


@each_dialect
def test_a_stall_ends_in_the_clients_timeout_and_the_hangup_is_seen(llmstub, dialect):
    llmstub.load(hang(300, reply=TEXT, after=2))
    with SDKS[dialect](llmstub.url, timeout=0.5) as sdk:
        assert "ReadTimeout" in chain(raised_by(sdk.drain))
    assert (sdk.seen, llmstub.wait_for_hangup().call) == ("one two", 0)


@plain_and_streamed
def test_a_hold_inside_an_answer_goes_on_to_the_same_bytes(llmstub, stream):
    llmstub.load(hold(reply=TEXT, after=1))
    with begin(llmstub, chat_body(stream=stream)) as client:
        assert llmstub.release() == 1
        held = answer_on(client).body
    llmstub.load(f"reply:{TEXT}")
    assert held == chat(llmstub, stream=stream).body


def test_keepalive_comments_flow_while_a_stream_is_held(llmstub):
    llmstub.load(hold(reply=TEXT, after=1, quirks=["keepalive"]))
    with begin(llmstub, chat_body(stream=True)) as client:
        read_until(client, b"\r\n: keep-alive\n\n\r\n")
        llmstub.release()
        read_until(client, b"[DONE]")


@plain_and_streamed
def test_hang_and_tps_take_at_least_their_time(llmstub, stream):
    llmstub.load(hang(0.05, reply=TEXT, tps=40))
    began = time.monotonic()
    assert b"four" in chat(llmstub, stream=stream).body
    assert time.monotonic() - began >= 0.145


@pytest.mark.parametrize("step", [hang(300, reply=TEXT, after=1), {"reply": TEXT * 99, "tps": 20}])
def test_a_stub_that_stops_never_ends_a_stream_as_if_whole(stub, step):
    stopping, other = stub(step), stub(hold(reply=TEXT, after=1, tps=999), name="other")
    with (
        begin(stopping, chat_body(stream=True)) as client,
        begin(other, chat_body(stream=True)) as spared,
    ):
        got = read_until(client, b'"one"')
        stopping.close()
        assert not (got + rest_of(client)).endswith(b"\r\n0\r\n\r\n")
        other.release()
        assert answer_on(spared).body.endswith(b"[DONE]\n\n")
