"""An answer becomes the step that gives it again, and what a step cannot hold is named."""

import pytest
from sdks import call, plain_and_streamed
from tapes import (
    CHAT,
    GENERATE,
    MESSAGES,
    RESPONSES,
    cassette,
    completion,
    imported,
    interaction,
    stream,
)

from llmstub import error

USAGE = {"input_tokens": 10, "output_tokens": 5}
HI = {"reply": "Hi."}


def message(*blocks, stop="end_turn"):
    return {"content": blocks, "stop_reason": stop, "usage": USAGE}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def response(*items, status="completed"):
    return {"output": items, "status": status, "usage": USAGE}


def said(words, **more):
    part = {"type": "output_text", "text": words, **more}
    return {"type": "message", "role": "assistant", "content": [part]}


def candidates(*parts, finish="STOP", **more):
    candidate = {"content": {"parts": parts}, "finishReason": finish, **more}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
    return {"candidates": [candidate], "usageMetadata": usage}


def chunk(finish_reason=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish_reason}]}


def calls(*pieces):
    deltas = (
        chunk(tool_calls=[{"index": 0, "id": id, "function": {"name": name, "arguments": args}}])
        for id, name, args in pieces
    )
    return stream(*deltas, chunk("tool_calls"), "[DONE]")


USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
FUNCTION = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
SEARCH = {"call_id": "a", "execution": "server"}

# Each row has the path, the body, its step, and some words of each thing that is left out.
ANSWERS = {
    "a name in every delta": (
        CHAT,
        calls(("a", "find", '{"q"'), ("a", "find", ":1}")),
        {"tool": "find", "args": {"q": 1}},
        [],
    ),
    "a name in pieces": (CHAT, calls(("a", "fi", ""), (None, "nd", "{}")), {"tool": "find"}, []),
    "two calls with one index": (
        CHAT,
        calls(("a", "f", "{}"), ("b", "f", "{}")),
        {"tools": [{"tool": "f"}, {"tool": "f"}]},
        [],
    ),
    "a call with no name": (CHAT, calls(("a", "", "{}")), {"tool": "unnamed"}, ["no name"]),
    "no last event": (CHAT, stream(chunk("stop", content="Hi.")), HI, ["without its last event"]),
    "no stop reason": (CHAT, stream(chunk(content="Hi."), "[DONE]"), HI, ["no stop reason"]),
    "a second choice": (
        CHAT,
        stream(chunk("stop", content="Hi."), chunk("stop", 1, content="Ho."), "[DONE]"),
        HI,
        ["2 choices"],
    ),
    "an unknown field": (CHAT, completion(images=[{"url": "a"}]), HI, ["'images'"]),
    "an unknown stop reason": (CHAT, completion(finish_reason="eos"), HI, ["'eos'"]),
    "the old form of a call": (
        CHAT,
        completion(None, "tool_calls", function_call={"name": "f", "arguments": "{}"}),
        {"tool": "f"},
        ["'function_call'"],
    ),
    "an error in other words": (
        CHAT,
        stream(chunk(content="Hi."), {"error": {"message": "Oops"}}),
        {**HI, "error": "server_error", "after": 1},
        ["words of the error"],
    ),
    "a page": (CHAT, "<html>", {"fault": "malformed"}, ["not JSON"]),
    "cited text": (
        MESSAGES,
        message(text("H"), text("i", citations=[{"url": "a"}]), text(".")),
        HI,
        ["'citations'", "3 text blocks"],
    ),
    "cited text in a stream": (
        MESSAGES,
        stream(
            {"type": "content_block_start", "index": 0, "content_block": text("Hi.")},
            {"type": "content_block_delta", "index": 0, "delta": {"citation": {"url": "a"}}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
            "[DONE]",
        ),
        HI,
        ["'citations'"],
    ),
    "a pause": (
        MESSAGES,
        message(text("Hi."), {"type": "server_tool_use"}, stop="pause_turn"),
        {**HI, "finish_reason": "pause_turn"},
        ["'server_tool_use'"],
    ),
    "text after a call": (
        MESSAGES,
        message(USE, text("Hi."), stop="tool_use"),
        {**HI, "tool": "f", "quirks": ["text_after_tools"]},
        [],
    ),
    "reasoning after text": (
        MESSAGES,
        message(text("Hi."), {"type": "thinking", "thinking": "Hm."}),
        {**HI, "reasoning": "Hm."},
        ["order"],
    ),
    "a call after a tool search": (
        RESPONSES,
        response(
            {"type": "tool_search_call", **SEARCH},
            {"type": "tool_search_output", **SEARCH},
            FUNCTION,
        ),
        {"tool": "f"},
        ["'tool_search_call'", "'tool_search_output'"],
    ),
    "a stream that ends in [DONE]": (
        RESPONSES,
        stream({"type": "response.completed", "response": response(said("Hi."))}, "[DONE]"),
        HI,
        [],
    ),
    "annotations": (RESPONSES, response(said("Hi.", annotations=[{}])), HI, ["'annotations'"]),
    "a queued response": (RESPONSES, response(status="queued"), {"reply": ""}, ["'queued'"]),
    "an image": (
        GENERATE,
        candidates({"text": "Hi."}, {"inlineData": {"data": "AA"}}, citationMetadata={"a": 1}),
        HI,
        ["'inlineData'", "'citationMetadata'"],
    ),
    "another filter": (
        GENERATE,
        candidates(finish="RECITATION"),
        {"reply": "", "finish_reason": "content_filter"},
        ["'RECITATION'"],
    ),
}


@pytest.mark.parametrize(("path", "body", "step", "named"), ANSWERS.values(), ids=ANSWERS)
def test_an_answer_gives_its_step_and_names_the_rest(cli, path, body, step, named):
    steps, left_out = imported(cli, cassette(interaction(path, body)))
    assert steps == [step]
    assert len(left_out) == len(named), left_out
    for words, each in zip(named, left_out, strict=True):
        assert words in each["what"]


@plain_and_streamed
@pytest.mark.parametrize(
    ("dialect", "path", "step"),
    [
        ("anthropic", MESSAGES, {**HI, "finish_reason": "stop_sequence"}),
        ("anthropic", MESSAGES, {**HI, "finish_reason": "model_context_window_exceeded"}),
        ("gemini", GENERATE, {"reply": "", "finish_reason": "malformed_function_call"}),
        ("gemini", GENERATE, {"reply": "", "quirks": ["no_parts"]}),
        (
            "gemini",
            GENERATE,
            {"reply": "", "finish_reason": "content_filter", "quirks": ["no_candidates"]},
        ),
    ],
)
def test_an_unusual_ending_comes_back_as_its_step(cli, stub, dialect, path, step, stream):
    body = call(stub(step), dialect, stream).body.decode()
    assert imported(cli, cassette(interaction(path, body)))[0] == [step]


@pytest.mark.parametrize("kind", ["rate_limit", "insufficient_quota"])
def test_two_errors_in_the_same_words_are_told_apart_in_a_stream(cli, stub, kind):
    step = error(kind, reply="Hi.", after=1)
    body = call(stub(step), "gemini", True).body.decode()
    assert imported(cli, cassette(interaction(GENERATE, body))) == ([step], [])


def test_an_error_keeps_the_headers_that_steer_a_retry(cli):
    headers = {"X-Should-Retry": ["false"], "Retry-After": ["Fri, 01 Jan 2027 00:00:00 GMT"]}
    steps, left_out = imported(cli, cassette(interaction(CHAT, "No.", 500, headers)))
    assert steps == [{"status": 500, "body": "No.", "headers": {"x-should-retry": "false"}}]
    assert "retry-after" in left_out[0]["what"]


def test_what_is_left_out_is_said_three_times_and_stays_a_comment(cli):
    odd = {"type": "a\n- reply: b\u2028\x85\ufffe"}
    tape = cassette(interaction(CHAT, completion()), interaction(MESSAGES, message(odd)))
    done = cli.inline("import", cli.write("tape.json", tape), "--out", "out.yaml")
    (left_out,) = done.json["left_out"]
    assert left_out["call"] == 1
    assert done.err == f"llmstub: warning: call 1: left out: {left_out['what']}\n"
    assert (cli.folder / "out.yaml").read_text() == (
        f"- reply: Hi.\n# call 1: left out: {left_out['what']}\n- reply: ''\n"
    )
    cli.inline("import", "tape.json", "--out", "out.json")
    cli.inline("lint", "out.yaml", "out.json")


def test_what_is_left_out_holds_no_credential(cli):
    secret = "Zq81opaque0value"
    quoting = interaction(CHAT, completion(finish_reason=secret))
    quoting["request"]["headers"] = {"X-Api-Key": [secret]}
    tape = cassette(
        quoting, interaction(f"/hooks/{secret}", ""), interaction(f"/{secret}/send", "")
    )
    assert len(imported(cli, tape)[1]) == 3
    assert "Zq81" not in (cli.folder / "out.yaml").read_text()


def test_the_steps_of_an_interaction_are_read_from_an_answer_or_a_history(cli):
    thought = {"type": "thought", "signature": "c2ln", "summary": [text("Hm.")]}
    search = [{"type": "google_search_call", "id": "s"}, {"type": "google_search_result"}]
    steps = [thought, *search, {"type": "model_output", "content": [text("Hi.")]}]
    usage = {"total_input_tokens": 10, "total_output_tokens": 5}
    answer = interaction(
        "/v1/interactions", {"status": "completed", "steps": steps, "usage": usage}
    )
    for saved in (cassette(answer), {"input": [{"type": "user_input"}, *steps]}):
        found, left_out = imported(cli, saved)
        assert found == [{"reasoning": "Hm.", **HI}]
        assert "google_search_result" in str(left_out)
