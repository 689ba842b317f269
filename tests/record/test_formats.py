"""The kinds of file that `import` reads."""

import gzip
import json
import zlib
from base64 import b64encode

import brotli
import pytest
from helpers import assistant, chat, chat_body, send
from tapes import CHAT, cassette, completion, imported, interaction, lines, refusal

from llmstub.core import limits

BODY = json.dumps(completion("Hé.")).encode()
STEPS = [{"reply": "Hé."}]
USER = {"role": "user", "content": "Go."}
PACKERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda plain: brotli.compress(plain, quality=1),
}


def yaml_cassette(body, encoding="identity", key="interactions", times=1):
    one = f"""\
- request: {{method: post, uri: "https://api.example{CHAT}"}}
  response:
    status: {{code: 200}}
    headers: {{Content-Encoding: [{encoding}]}}
    {body}
"""
    return f"{key}:\n{one * times}"


def binary(data, tag="!!binary"):
    return f"body: {{string: {tag} {b64encode(data).decode()} }}"


def har(*contents, **response):
    request = {"method": "POST", "url": f"https://api.example{CHAT}"}
    entries = [
        {"request": request, "response": {"status": 200, "content": content, **response}}
        for content in contents
    ]
    return {"log": {"entries": entries}}


def in_chunks(encode):
    packed = gzip.compress(BODY)
    return json.dumps([encode(packed[:10]), encode(packed[10:])])


FILES = {
    **{name: yaml_cassette(binary(pack(BODY)), name) for name, pack in PACKERS.items()},
    "deflate with no header": yaml_cassette(binary(zlib.compress(BODY, wbits=-15)), "deflate"),
    "saved unpacked": yaml_cassette(binary(BODY), "br"),
    "parsed_body": yaml_cassette(f"parsed_body: {BODY.decode()}", "gzip"),
    "ruby": yaml_cassette(binary(BODY, "!binary"), key="http_interactions"),
    "ruby in base64": yaml_cassette(
        f"body: {{base64_string: {b64encode(BODY).decode()} }}", key="http_interactions"
    ),
    "har": har({"text": BODY.decode()}),
    "har in base64": har({"text": b64encode(BODY).decode(), "encoding": "base64"}),
    "polly": har({"text": in_chunks(lambda data: b64encode(data).decode()), "encoding": "base64"}),
    "polly in hex": har({"text": in_chunks(bytes.hex), "_isBinary": True}),
    "bare lines": lines(USER, assistant("Hé.")),
    "role beside the message": lines(USER, {"role": "assistant", "message": assistant("Hé.")}),
}
SAVED_AS = {
    "utf-8": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip in two members": lambda text: b"".join(
        gzip.compress(part.encode()) for part in (text[:9], text[9:])
    ),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_each_kind_is_read_however_it_was_saved(cli, content, save):
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    assert imported(cli, save(text)) == (STEPS, [])


def test_a_text_that_only_a_newer_yaml_takes_for_a_number_stays_text(cli):
    block = "{type: tool_use, name: f, input: {zip: 08540, hash: 12e4, n: 12, x: 1.0e-07}}"
    steps, _ = imported(cli, f"- role: assistant\n  content: [{block}]\n")
    assert steps[0]["args"] == {"zip": "08540", "hash": "12e4", "n": 12, "x": 1e-7}


@pytest.mark.parametrize("encoding", PACKERS)
def test_bodies_are_limited_by_their_size_together_when_unpacked(cli, encoding, monkeypatch):
    monkeypatch.setattr("llmstub.record.importer.LIMIT", limits.MB)
    body = binary(PACKERS[encoding](BODY + b" " * (limits.MB // 2)))
    assert imported(cli, yaml_cassette(body, encoding))[0] == STEPS
    assert "unpacks to more than" in refusal(cli, yaml_cassette(body, encoding, times=2))


def test_a_zipped_file_is_limited_and_must_be_whole(cli):
    assert "more than the limit of 64 MB" in refusal(cli, gzip.compress(bytes(limits.MB)) * 9000)
    assert "cut short" in refusal(cli, gzip.compress(BODY)[:-9])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (yaml_cassette(binary(b"\x28\xb5\x2f\xfd"), "zstd"), "'zstd' is not read"),
        (yaml_cassette(binary(gzip.compress(BODY)[:-9]), "gzip"), "damaged"),
        (har({"size": 80}), "does not hold its body"),
        (har({}, status=0), "status 0"),
        (cassette(interaction("/v2/rerank", "{}")), "/rerank, which llmstub does not"),
        ([USER], "each of the model's turns"),
        (har({}, status=float("inf")), "call 0 is not as HAR has one"),
    ],
    ids=["zstd", "damaged", "no body", "no answer", "another API", "no turn", "a wrong status"],
)
def test_no_step_is_made_up_for_an_answer_that_is_not_there(cli, content, words):
    assert words in refusal(cli, content)


def test_the_calls_of_a_har_file_are_put_in_the_order_in_which_they_began(cli):
    saved = har(*({"text": json.dumps(completion(text))} for text in "ba"))
    for entry, time in zip(saved["log"]["entries"], ("10:00:00Z", "11:00:00+02:00"), strict=True):
        entry["startedDateTime"] = f"2026-01-01T{time}"
    assert imported(cli, saved)[0] == [{"reply": "a"}, {"reply": "b"}]


def test_a_log_gives_each_lines_own_step(cli):
    rule = {"when": {"contains": "title"}, "reply": "A title"}
    script = {"steps": ["reply:a", "error:auth"], "rules": [rule], "usage": [3, 4]}
    server = cli.serve("--script", cli.write("script.json", script))
    chat(server), chat(server, "a title"), send(server.url + CHAT, {}), chat(server)
    send(f"{server.url}/v1/embeddings", {"model": "m", "input": "a"})
    steps, left_out = imported(cli, cli.log().read_bytes() + b'{"at": "20')
    assert steps == [
        {"reply": "a", "usage": [3, 4]},
        {"reply": "A title", "usage": [3, 4]},
        {"error": "auth"},
    ]
    assert [each["call"] for each in left_out] == [2, None]
    assert "refused (request_malformed)" in left_out[0]["what"]
    assert "line 6" in left_out[1]["what"]


def test_the_hint_for_the_log_of_a_recorder_works(cli):
    body = chat_body() | {"messages": [USER, assistant("Hé."), USER]}
    log = [{"call": call, "path": CHAT, "step": None, "body": body} for call in (0, 1)]
    said = refusal(cli, lines(*log))
    assert "`record` wrote" in said and "tail -n 1" in said
    steps, left_out = imported(cli, lines(log[-1]))
    assert steps == STEPS and "own answer" in left_out[0]["what"]


def test_a_damaged_line_is_named(cli):
    assert "line 3: it is not" in refusal(cli, f"{lines(USER)}\nwords\n{lines(assistant('a'))}")


def test_a_rollout_of_codex_is_read_without_the_events_that_repeat_it(cli):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    saved = lines(
        {"type": "session_meta", "payload": {"id": "a"}},
        item(type="message", **USER),
        item(type="reasoning", summary=[{"type": "summary_text", "text": "Hm."}]),
        {"type": "event_msg", "payload": {"type": "agent_message", "message": "Looking."}},
        item(type="function_call", call_id="a", name="f", arguments="{}"),
        item(type="function_call_output", call_id="a", output="ok"),
        item(type="snapshot"),
        item(type="web_search_call"),
        item(type="message", role="assistant", content=[{"type": "output_text", "text": "Hé."}]),
    )
    assert imported(cli, saved) == (
        [{"reasoning": "Hm.", "tool": "f"}, *STEPS],
        [
            {"call": None, "what": "each entry with the type 'snapshot'"},
            {"call": 1, "what": "an item of type 'web_search_call'"},
        ],
    )


def test_the_blocks_that_claude_code_saves_apart_are_one_step(cli):
    def block(id, stop=None, **block):
        message = {"id": id, "role": "assistant", "content": [block], "stop_reason": stop}
        return {"type": "assistant", "message": message}

    saved = lines(
        {"type": "summary", "summary": "A title"},
        {"type": "user", "message": USER},
        block("1", type="tool_use", name="f", input={}),
        {"type": "user", "message": {"role": "user", "content": [{"type": "tool_result"}]}},
        block("1", "tool_use", type="tool_use", name="g", input={}),
        block("2", type="text", text="Aside.") | {"isSidechain": True},
        block("3", "max_tokens", type="text", text="Hé."),
    )
    assert imported(cli, saved) == (
        [{"tools": [{"tool": "f"}, {"tool": "g"}]}, {"reply": "Hé.", "finish_reason": "length"}],
        [{"call": None, "what": "1 line of subagents"}],
    )


def test_a_session_of_pi_is_read(cli):
    def answer(stop, **block):
        message = {"role": "assistant", "content": [block], "stopReason": stop}
        return {"type": "message", "message": message}

    saved = lines(
        {"type": "session", "version": 3},
        answer("toolUse", type="toolCall", name="f", arguments={"a": 1}),
        {"type": "message", "message": {"role": "toolResult", "content": []}},
        answer("error", type="text", text="H"),
        answer("stop", type="text", text="Hé."),
    )
    steps, left_out = imported(cli, saved)
    assert steps == [{"tool": "f", "args": {"a": 1}}, *STEPS]
    assert [each["call"] for each in left_out] == [1]
