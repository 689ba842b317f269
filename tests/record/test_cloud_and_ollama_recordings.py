"""`record` and `import` for Bedrock, Vertex AI, Ollama and the legacy Completions.

The imported answers are written out here, so that they owe nothing to llmstub's own rendering.
"""

import json
import struct
import zlib
from base64 import b64encode

import pytest
from cloud_and_ollama_sdks import CLIENTS, each_client
from helpers import assistant, raised_by, user
from sdks import LOOP, plain_and_streamed
from tapes import imported, lines, stream

from llmstub import error

ARGS = {"city": "Åre"}
TURN = {"reasoning": "Hm.", "reply": "Hé there.", "tool": "f", "args": ARGS}
STEP = TURN | {"usage": [7, 3]}
JSON, BINARY = "application/json", "application/vnd.amazon.eventstream"


def aws_message(name, payload, kind="event"):
    headers = {f":{kind}-type": name, ":content-type": JSON, ":message-type": kind}
    packed = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in headers.items()
    )
    data = json.dumps(payload | {"p": "abcdef"}).encode()  # Bedrock pads its events.
    message = struct.pack(">II", 16 + len(packed) + len(data), len(packed))
    message += struct.pack(">I", zlib.crc32(message)) + packed + data
    return message + struct.pack(">I", zlib.crc32(message))


def converse_delta(index, **delta):
    return aws_message("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})


def claude_block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def ollama_line(**message):
    return {"model": "m", "message": assistant("") | message, "done": False}


USE = {"toolUseId": "t1", "name": "f"}
CONVERSE_TURN = assistant(
    [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}},
        {"text": "Hé there."},
        {"toolUse": USE | {"input": ARGS}},
    ]
)
CONVERSE_USAGE = {"usage": {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}}
CONVERSE = {"output": {"message": CONVERSE_TURN}, "stopReason": "tool_use", **CONVERSE_USAGE}
CONVERSE_EVENTS = [
    aws_message("messageStart", {"role": "assistant"}),
    converse_delta(0, reasoningContent={"text": "Hm."}),
    converse_delta(0, reasoningContent={"signature": "c2ln"}),
    aws_message("contentBlockStop", {"contentBlockIndex": 0}),
    converse_delta(1, text="Hé"),
    converse_delta(1, text=" there."),
    aws_message("contentBlockStop", {"contentBlockIndex": 1}),
    aws_message("contentBlockStart", {"contentBlockIndex": 2, "start": {"toolUse": USE}}),
    converse_delta(2, toolUse={"input": '{"city":'}),
    converse_delta(2, toolUse={"input": '"Åre"}'}),
    aws_message("contentBlockStop", {"contentBlockIndex": 2}),
    aws_message("messageStop", {"stopReason": "tool_use"}),
    aws_message("metadata", CONVERSE_USAGE),
]

CLAUDE_START = {"type": "message", **assistant([]), "usage": {"input_tokens": 7}}
CLAUDE_USE = {"type": "tool_use", "id": "t1", "name": "f", "input": {}}
CLAUDE = CLAUDE_START | {
    "content": [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "text", "text": "Hé there."},
        CLAUDE_USE | {"input": ARGS},
    ],
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 7, "output_tokens": 3},
}
CLAUDE_EVENTS = [
    {"type": "message_start", "message": CLAUDE_START},
    *claude_block(
        0, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Hm."}
    ),
    *claude_block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Hé there."}),
    *claude_block(2, CLAUDE_USE, {"type": "input_json_delta", "partial_json": json.dumps(ARGS)}),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
    {"type": "message_stop"},
]
CLAUDE_CHUNKS = [
    aws_message("chunk", {"bytes": b64encode(json.dumps(event).encode()).decode()})
    for event in CLAUDE_EVENTS
]

OLLAMA_CALLS = [{"function": {"name": "f", "arguments": ARGS}}]
OLLAMA_TURN = assistant("Hé there.") | {"thinking": "Hm.", "tool_calls": OLLAMA_CALLS}
OLLAMA_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 3}
OLLAMA_LINES = [
    ollama_line(thinking="Hm."),
    ollama_line(content="Hé"),
    ollama_line(content=" there."),
    ollama_line(tool_calls=OLLAMA_CALLS),
    ollama_line() | OLLAMA_END,
]

COMPLETION_USAGE = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}
COMPLETION = {"choices": [{"text": "Hé there.", "finish_reason": "length"}], **COMPLETION_USAGE}
COMPLETION_EVENTS = [
    {"choices": [{"text": "Hé", "finish_reason": None}]},
    {"choices": [{"text": " there.", "finish_reason": "length"}]},
    {"choices": [], **COMPLETION_USAGE},
    "[DONE]",
]

VERTEX = "/v1/projects/p/locations/l/publishers/anthropic/models/m"
# The step; then the path, content type and body of a plain call and of a streamed one that give it.
CALLS = {
    "converse": (
        STEP,
        ("/model/m/converse", JSON, json.dumps(CONVERSE)),
        ("/model/m/converse-stream", BINARY, b"".join(CONVERSE_EVENTS)),
    ),
    "claude on bedrock": (
        STEP,
        ("/model/m/invoke", JSON, json.dumps(CLAUDE)),
        ("/model/m/invoke-with-response-stream", BINARY, b"".join(CLAUDE_CHUNKS)),
    ),
    "claude on vertex": (
        STEP,
        (f"{VERTEX}:rawPredict", JSON, json.dumps(CLAUDE)),
        (f"{VERTEX}:streamRawPredict", "text/event-stream", stream(*CLAUDE_EVENTS)),
    ),
    "ollama": (
        STEP,
        ("/api/chat", JSON, json.dumps(ollama_line(**OLLAMA_TURN) | OLLAMA_END)),
        ("/api/chat", "application/x-ndjson", lines(*OLLAMA_LINES)),
    ),
    "completions": (
        {"reply": "Hé there.", "finish_reason": "length", "usage": [7, 3]},
        ("/v1/completions", JSON, json.dumps(COMPLETION)),
        ("/v1/completions", "text/event-stream", stream(*COMPLETION_EVENTS)),
    ),
}


def as_cassette(*calls):
    text = "interactions:\n"
    for path, content_type, body in calls:
        is_binary = isinstance(body, bytes)
        string = f"!!binary {b64encode(body).decode()}" if is_binary else json.dumps(body)
        text += f"""\
- request: {{method: POST, uri: "https://api.example{path}"}}
  response:
    status: {{code: 200}}
    headers: {{Content-Type: [{content_type}]}}
    body:
      string: {string}
"""
    return text


def as_har(*calls):
    entries = []
    for path, content_type, body in calls:
        content = {"mimeType": content_type, "text": body}
        if isinstance(body, bytes):
            content |= {"text": b64encode(body).decode(), "encoding": "base64"}
        request = {"method": "POST", "url": f"https://api.example{path}"}
        entries.append({"request": request, "response": {"status": 200, "content": content}})
    return {"log": {"entries": entries}}


@pytest.mark.parametrize("save", [as_cassette, as_har])
@pytest.mark.parametrize("dialect", CALLS)
def test_a_plain_and_a_streamed_answer_are_imported_as_the_same_step(cli, dialect, save):
    step, *calls = CALLS[dialect]
    assert imported(cli, save(*calls)) == ([step, step], [])


@pytest.mark.parametrize(
    ("ending", "keys"),
    [
        (
            aws_message(
                "throttlingException",
                {"message": "Too many requests, please wait before trying again."},
                "exception",
            ),
            {"error": "rate_limit"},
        ),
        (CONVERSE_EVENTS[6][:-9], {"fault": "truncate"}),
    ],
    ids=["an exception", "half a message"],
)
def test_a_binary_stream_that_breaks_is_imported_with_its_failure(cli, ending, keys):
    body = b"".join(CONVERSE_EVENTS[:6]) + ending
    steps, _ = imported(cli, as_cassette(("/model/m/converse-stream", BINARY, body)))
    assert steps == [{"reasoning": "Hm.", "reply": "Hé there.", "after": 3, **keys}]


CONVERSATIONS = {
    "converse": [
        user([{"text": "Go."}]),
        CONVERSE_TURN,
        user([{"toolResult": {"toolUseId": "t1", "content": [{"text": "sunny"}]}}]),
        assistant([{"text": "Done."}]),
    ],
    "ollama": [
        user("Go."),
        OLLAMA_TURN,
        {"role": "tool", "tool_name": "f", "content": "sunny"},
        assistant("Done."),
    ],
}


@pytest.mark.parametrize("messages", CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_a_saved_conversation_is_imported_as_a_list_a_request_or_lines(cli, messages):
    for saved in (messages, {"messages": messages}, lines(*messages)):
        assert imported(cli, saved) == ([TURN, {"reply": "Done."}], [])


@each_client
@plain_and_streamed
def test_a_recording_replays_as_it_was_heard(cli, stub, client, stream):
    upstream = stub(*LOOP, error("rate_limit"), strict=True)
    recorder = cli.serve("--name", "rec", "--upstream", upstream.url, "--quiet", command="record")

    def play(url):
        with CLIENTS[client](url) as sdk:
            said = sdk.loop(stream)
            sdk.say("more")
            return said, str(raised_by(sdk.ask, stream))

    heard = play(recorder.url)
    cli.inline("stop", "--name", "rec")
    assert heard[0][-1].text == "All sunny. ☀️"
    assert "left out" not in (cli.folder / "steps/rec.yaml").read_text()
    assert play(cli.serve("--name", "rec", "--quiet").url) == heard
