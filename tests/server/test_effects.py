"""Effects, outside a crash test."""

import os

import pytest
from helpers import chat, send

from llmstub import Effect


def test_effects_are_listed_once_for_each_key_and_are_no_requests(llmstub):
    url = os.environ["LLMSTUB_EFFECTS_URL"]
    for name, key in (
        ("v1/refunds", "a"),
        ("v1/refunds", "a"),
        ("mail", "a"),
        ("mail", None),
        ("mail", None),
    ):
        answer = send(
            f"{url}/{name}", {"order": 7}, headers={"Idempotency-Key": key} if key else {}
        )
        assert answer.json == {"ok": True}
    assert [effect.name for effect in llmstub.effects] == ["v1/refunds", "mail", "mail", "mail"]
    assert (llmstub.effects[0].body, llmstub.requests) == ({"order": 7}, [])


def test_an_effect_survives_a_line_that_a_crash_tore(cli, stub):
    server = stub()
    with open(cli.folder / ".llmstub/_state/default/events.jsonl", "ab") as events:
        events.write(b'{"event": "eff')
    send(server.env["LLMSTUB_EFFECTS_URL"] + "/mail", b"hi")
    server.close()
    assert server.effects == [Effect("mail", None, "hi")]


def test_an_effect_that_cannot_be_written_is_refused_and_counts_as_missing(cli, stub):
    chat(server := stub())
    events = cli.folder / ".llmstub/_state/default/events.jsonl"
    events.unlink()
    events.mkdir()
    assert send(server.env["LLMSTUB_EFFECTS_URL"] + "/mail", b"").status == 507
    with pytest.raises(AssertionError, match="could not be written"):
        assert server.effects
    cli.inline("sink", "check", code=1)


def test_the_command_needs_no_environment(cli):
    command = 'env -i "$LLMSTUB_BIN" effect "pay out" --key k'
    cli("run", "--name", "a", "--step", "finish", "--allow-empty", "--", "sh", "-c", command)
    assert "effect pay out with the key k" in cli.inline("sink", "show", "--name", "a").out
    assert "is not set" in cli.inline("effect", "pay", code=2).err
