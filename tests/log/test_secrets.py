"""Keys stay out of logs and scripts, and others' text cannot pass for llmstub's."""

import json

import pytest
from helpers import CHAT, calling, chat, chat_body, connect, rest_of, send, wire

KEY = "sk-proj-Zq81xV0pLm"
OPAQUE = "Zq81xV0pLm77"


@pytest.mark.parametrize(
    ("value", "logged"),
    [
        (f'{{"api_key": "{OPAQUE}", "n": "a"}}', '{"api_key": "[redacted]", "n": "a"}'),
        (f'{{"targets": ["{KEY}"]}}', '{"targets": ["[redacted]"]}'),
        (f'{{"h": "Bearer {OPAQUE}"}}', '{"h": "Bearer [redacted]"}'),
        (f"bearer {OPAQUE}", "[redacted]"),
        (f"Token {OPAQUE}", "[redacted]"),
        (f"https://ada:{OPAQUE}@example.com/a", "https://[redacted]@example.com/a"),
        (f"https://example.com/a#{OPAQUE}", "https://example.com/a#[redacted]"),
        (f"https://example.com/?a=1&key={OPAQUE}", "https://example.com/?a=1&key=[redacted]"),
        (f"user=ada, secret={OPAQUE}", "user=ada, secret=[redacted]"),
        ("xai-grok-4-fast-reasoning", "xai-grok-4-fast-reasoning"),
        ("task-0123456789abcdef", "task-0123456789abcdef"),
    ],
)
def test_a_key_in_any_header_is_known_by_its_shape(shared, value, logged):
    send(shared.url + CHAT, chat_body(), headers={"x-config": value})
    assert shared.requests[-1].headers["x-config"] == logged


@pytest.mark.parametrize(
    "value",
    [
        f"Authorization: Bearer {OPAQUE}",
        f"openai, bearer\t{OPAQUE}",
        f"Api-Key {OPAQUE}",
        f"{{'api_key': '{OPAQUE}'}}",
        f'api_key="{OPAQUE}"',
        f"api_key: {OPAQUE}",
        json.dumps({"api_keys": [OPAQUE]}),
        json.dumps({"h": f"Token {OPAQUE}"}),
        json.dumps({"settings": json.dumps({"api_key": OPAQUE})}),
        json.dumps({"note": f"first\n{KEY}"}),
        f'{{"u": "https:\\/\\/ada:{OPAQUE}@example.com"}}',
        f"Bearer%20{KEY}",
        f"%7B%22api_key%22%3A%22{OPAQUE}%22%7D",
    ],
)
def test_a_key_is_known_in_any_notation(shared, value):
    send(shared.url + CHAT, chat_body(), headers={"x-config": value})
    assert "Zq81" not in shared.requests[-1].headers["x-config"]


@pytest.mark.parametrize(
    "target",
    [
        f"/{KEY}{CHAT}",
        f"/{KEY}/nowhere",
        f"/stubs/{KEY}{CHAT}",
        f"{CHAT}?k={KEY}",
        f"{CHAT}?{KEY}",
        f"{CHAT}?h=Bearer%20{OPAQUE}",
    ],
)
def test_a_key_in_the_url_reaches_neither_log_nor_terminal(cli, target):
    server = cli.serve("--step", "reply:a")
    send(server.url + target, chat_body())
    server.process.terminate()
    for text in (cli.log().read_bytes(), server.process.communicate()[1]):
        assert b"Zq81" not in text
    assert b"[redacted]" in cli.log().read_bytes()


def test_import_drops_a_query_key_that_an_error_quotes(cli):
    uri = f"https://example.com/v1beta/models/m:generateContent?key={OPAQUE}"
    error = json.dumps({"error": {"message": f"The key {OPAQUE} is not valid."}})
    request = {"method": "POST", "uri": uri, "body": "{}", "headers": {}}
    response = {"status": {"code": 418}, "body": {"string": error}, "headers": {}}
    cli.write("tape.json", {"interactions": [{"request": request, "response": response}]})
    cli.inline("import", "tape.json", "--out", "script.json")
    assert "The key [redacted] is not valid." in (cli.folder / "script.json").read_text()


@pytest.mark.parametrize("quoted", [KEY, f"Bearer {OPAQUE}", f"/a?key={OPAQUE}", f"//u:{OPAQUE}@h"])
def test_import_drops_a_key_that_only_the_error_has(cli, quoted):
    request = {"method": "POST", "uri": f"https://example.com{CHAT}", "body": "{}"}
    response = {"status": {"code": 418}, "body": {"string": f"Refused: {quoted}"}, "headers": {}}
    cli.write("tape.json", {"interactions": [{"request": request, "response": response}]})
    cli.inline("import", "tape.json", "--out", "script.json")
    script = (cli.folder / "script.json").read_text()
    assert "Refused: " in script and "Zq81" not in script


def test_an_id_cannot_forge_a_line_or_drive_the_terminal(cli, stub):
    server = stub("reply:a", strict=True)
    chat(server, "a", calling("x\x1b[2J\nllmstub: ok"), "b")
    with pytest.raises(AssertionError) as failure:
        server.check()
    for text in (str(failure.value), cli.inline("sink", "check", code=1).err):
        assert "x\\x1b[2J\\nllmstub: ok" in text
        assert "\x1b" not in text and "\nllmstub: ok" not in text


def test_nor_can_the_name_of_a_tool_in_a_diff(stub):
    server = stub("reply:a")
    chat(server, "a", calling("x", name="f\x1b[2J\nllmstub: ok"))
    chat(server, "a")
    with pytest.raises(AssertionError, match=r"f\\x1b\[2J\\nllmstub: ok"):
        server.diff().expect_prefix()


@pytest.mark.parametrize("host", ["127.1", "LOCALHOST"])
def test_the_host_guard_goes_by_the_address_that_was_bound(cli, host):
    server = cli.serve("--step", "reply:a", "--host", host)
    assert send(f"{server.url}/_llmstub/stubs", headers={"host": "example.com"}).status == 403


def test_headers_past_the_limit_get_a_431_and_a_line(cli, stub):
    server = stub("reply:a")
    assert send(server.url + CHAT, chat_body(), headers={"x": "a" * 250_000}).status == 200
    with connect(server) as client:
        client.sendall(wire(headers=f"x: {'a' * 262_144}\r\n"))
        assert rest_of(client).startswith(b"HTTP/1.1 431 ")
    assert [request.status for request in server.requests] == [200, 431]
