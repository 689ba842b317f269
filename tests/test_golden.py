"""The bytes on the wire and the line in the log, for each case of golden_cases.py.

After a change that is meant, rewrite the files in tests/data/golden and read their diff:

    UPDATE_GOLDEN=1 scripts/test tests/test_golden.py

In those files `>` is a request, `<` the status and headers in their order, and `|` the body without
its chunking, where ␍ and ␊ stand for CR and LF. Log lines are shown without `at` and `time`, and
with their keys sorted, except inside `step`.

A message of AWS's binary event stream reads `[LENGTH HEADERS_LENGTH CRC] HEADERS PAYLOAD [CRC]`.
Every header is a string, and `base64(TEXT)` stands for TEXT in base64.

Most answers are nearly the same, so a few calls are written in full, with a label on each line. A
later call names the lines that it shares with one of them, as in `= A2-5`. Within a line,
`«A6 :90»` and `«A6 200:»` are slices of line A6. Nothing is lost that way.
"""

import base64
import contextlib
import difflib
import http.client
import json
import os
import re
import string

import pytest
from botocore.eventstream import EventStreamBuffer
from golden_cases import DIALECTS, Call, cases
from helpers import ROOT, connect, send

# The cases that are written in full, for others to refer to.
REFERENCES = (": reply", ": reasoning, text and a tool", "plain: error auth")
# A shorter part of a line is easier to read than a reference to it.
WORTH_FOLDING = 60
# The keys of a log line that tell of the request rather than of the answer.
REQUEST_KEYS = ("method", "path", "query", "v", "load", "headers", "body", "raw", "raw_base64")


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def shown(data):
    return data.decode(errors="backslashreplace").replace("\r", "␍").replace("\n", "␊")


def headers_of(call):
    return {"host": "localhost", "content-length": str(len(call.data)), **call.headers}


def write(client, call):
    headers = "".join(f"{name}: {value}\r\n" for name, value in headers_of(call).items())
    client.sendall(f"{call.method} {call.path} HTTP/1.1\r\n{headers}\r\n".encode() + call.data)


def is_reusable(client):
    try:
        write(client, Call("/v1/models", method="GET"))
        return client.recv(1) != b""
    except ConnectionError:
        return False


def decoded(match):
    text = base64.b64decode(match[0])
    assert base64.b64encode(text) == match[0]
    return b"base64(%s)" % text


def binary_messages(body):
    """botocore reads them, and checks both CRCs."""
    buffer, unread = EventStreamBuffer(), len(body)
    buffer.add_data(body)
    for message in buffer:
        prelude = message.prelude
        unread -= prelude.total_length
        headers = " ".join(name + "=" + value for name, value in message.headers.items())
        start = f"[{prelude.total_length} {prelude.headers_length} {prelude.crc:08x}] {headers}"
        payload = re.sub(rb'(?<=^{"bytes":")[^"]*', decoded, message.payload)
        yield b"%s %s [%08x]" % (start.encode(), payload, message.crc)
    assert unread == 0


def pieces_of(body, head):
    if "content-type: application/vnd.amazon.eventstream" in head:
        return binary_messages(body)
    if "content-type: application/x-ndjson" in head:
        return body.splitlines(keepends=True)
    # An event stays on one line with its name, and an indented error on one line as a whole.
    return re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)|(?<=,\r\n)", body)


def exchange(server, call):
    """The lines that show a call's answer, and how its connection ended."""
    head, body = [], b""
    with connect(server) as client, contextlib.closing(http.client.HTTPResponse(client)) as answer:
        write(client, call)
        try:
            answer.begin()
            # A status line has Python's own phrase, and 3.13 renamed this one.
            phrase = answer.reason.replace("Content Too Large", "Request Entity Too Large")
            head = [f"{answer.status} {phrase}", *map(": ".join, answer.getheaders())]
            while piece := answer.read1():
                body += piece
            if answer.length:
                ending = "closed early"
            else:
                ending = "complete" if is_reusable(client) else "complete, then closed"
        except (http.client.IncompleteRead, http.client.RemoteDisconnected):
            ending = "closed early"
        except ConnectionResetError:
            ending = "reset"
    return [
        *(f"< {line}" for line in head),
        *(f"| {shown(piece)}" for piece in pieces_of(body, head) if piece),
        f"end {ending}",
    ]


def logged(line, call, script):
    entry = json.loads(line)
    keys = list(entry)
    assert (keys[:5], keys[-1]) == (["at", "method", "path", "call", "step"], "body")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", entry.pop("at"))
    assert isinstance(entry.pop("time"), float)
    has_error = entry.get("status") not in (None, 200, 204) or "error" in compact(entry["step"])
    assert bool(entry.pop("error", "")) == has_error  # Its text is the body, which is shown above.
    if entry["headers"] == headers_of(call):
        entry["headers"] = "as sent"
    if compact(entry["body"]).encode() == call.data:
        entry["body"] = "as sent"
    step = entry.pop("step")
    if compact(step) == compact(script["steps"][0]):
        step = "as written"
    entry = json.loads(json.dumps(entry, sort_keys=True))
    request = {key: entry.pop(key) for key in list(entry) if key in REQUEST_KEYS}
    return [f"log {compact(part)}" for part in (request, entry, {"step": step})]


def play(server, case):
    """The lines of each of a case's calls."""
    loaded = send(f"{server.url}/_llmstub/stubs/default?fresh=1", case.script, "PUT")
    assert loaded.status == 200, (case.name, loaded.body)
    with open(loaded.json["requests_log"], "rb") as log:
        for call in case.calls:
            headers = compact(call.headers) if call.headers else ""
            request = filter(None, [">", call.method, call.path, headers, shown(call.data)])
            lines = [" ".join(request), *exchange(server, call)]
            for line in log.readlines():
                lines += logged(line, call, case.script)
            yield lines


def shared_start(one, other):
    """How many characters the two begin with alike, up to a comma, if they are worth folding."""
    size = 0
    for mine, theirs in zip(one.split(",")[:-1], other.split(",")[:-1], strict=False):
        if mine != theirs:
            break
        size += len(mine) + 1
    return size if size >= WORTH_FOLDING else 0


def abridged(line, label, reference):
    """The line, with a long start or end that it shares with a line of the reference left out."""
    choices = [line]
    for number, other in enumerate(reference, 1):
        start = shared_start(line, other)
        end = shared_start(line[start:][::-1], other[::-1])
        head = f"{line.split()[0]} «{label}{number} :{start}»" if start else ""
        tail = f"«{label}{number} {len(other) - end}:»" if end else ""
        choices.append(head + line[start : len(line) - end] + tail)
    return min(choices, key=len)


def folded(lines, label, reference):
    """The lines, with those that the reference also has replaced by their labels."""
    result = []
    matcher = difflib.SequenceMatcher(None, reference, lines, autojunk=False)
    for kind, first, last, start, end in matcher.get_opcodes():
        if kind != "equal":
            result += [abridged(line, label, reference) for line in lines[start:end]]
        elif last - first == 1:
            result.append(f"= {label}{last}")
        else:
            result.append(f"= {label}{first + 1}-{last}")
    return result


def transcript(server, dialect):
    text, references = ["# Written by tests/test_golden.py, which says how to read it."], {}
    for case in cases(dialect):
        text += ["", f"## {case.name}", compact(case.script)]
        for lines in play(server, case):
            if case.name.endswith(REFERENCES):
                label = string.ascii_uppercase[len(references)]
                references[label] = lines
                text += [f"{label}{number} {line}" for number, line in enumerate(lines, 1)]
            else:
                choices = [folded(lines, *reference) for reference in references.items()]
                text += min(choices, key=lambda choice: len("".join(choice)))
    return "\n".join(text) + "\n"


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_answers_and_log_lines_are_as_in_the_golden_file(stub, dialect):
    path, actual = ROOT / f"tests/data/golden/{dialect.name}.txt", transcript(stub(), dialect)
    if os.environ.get("UPDATE_GOLDEN") == "1":
        path.write_bytes(actual.encode())
    golden = path.read_bytes().decode()
    if actual != golden:
        changes = difflib.unified_diff(
            golden.split("\n"), actual.split("\n"), path.name, "now", n=6, lineterm=""
        )
        advice = "If this is meant, rewrite the file with UPDATE_GOLDEN=1."
        pytest.fail("\n".join([*list(changes)[:150], advice]), pytrace=False)
