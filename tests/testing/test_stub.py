"""The Python API."""

import asyncio
import os

import pytest
from helpers import assistant, begin, chat, chat_body, offering, result, send

import llmstub as package
from llmstub import LlmstubError, Stub, StubWarning, UsageError, hold, tool


def test_the_public_surface_is_what_all_lists():
    assert all(getattr(package, name).__doc__ for name in package.__all__)
    assert not hasattr(package, "Server")


def test_requests_are_typed_and_outlive_the_stub():
    with Stub(tool("f", {"a": 1})) as stub:
        chat(stub, "go", tools=offering("f"))
    (request,) = stub.requests
    assert (request.call, request.model, request.tools) == (0, "m", ["f"])
    assert (request.messages[0].role, request.messages[0].content) == ("user", "go")
    assert repr(request) == "<Request 0 /v1/chat/completions user: 'go'>"
    stub.check(all_played=True)
    with pytest.raises(LlmstubError, match="has been stopped"):
        stub.load("finish")


def test_a_failed_wait_says_what_came_instead(llmstub):
    with pytest.raises(AssertionError, match="got no call at all"):
        llmstub.wait_for(timeout=0)
    chat(llmstub, "the build is gren")
    with pytest.raises(
        AssertionError, match=r"Call 0: wanted the text 'is green'.*the build is gren"
    ):
        llmstub.wait_for(contains="is green", timeout=0.01)
    with pytest.raises(AssertionError, match="No call came to the gate 'default'"):
        llmstub.release(timeout=0)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"contain": "a"}, "Did you mean 'contains'"),
        ({"contains": None}, "must be text"),
        ({"count": 0}, "from 1 up"),
        ({"count": "hello"}, "use contains="),
        ({"timeout": -1}, "number of seconds"),
    ],
)
def test_a_wrong_wait_is_an_error(shared, given, words):
    with pytest.raises(UsageError, match=words):
        shared.wait_for(**given)


def test_an_async_test_does_not_block_its_own_agent(llmstub):
    from openai import AsyncOpenAI

    async def scenario():
        async with AsyncOpenAI() as client:
            freed, cancelled = (
                asyncio.create_task(client.responses.create(model="m", input=t)) for t in "ab"
            )
            await llmstub.wait_for_async(count=2)
            cancelled.cancel()
            assert (await llmstub.wait_for_hangup_async()).messages[0].text == "b"
            assert await llmstub.release_async() == 1
            return (await freed).output_text

    llmstub.load(hold(reply="free"))
    assert asyncio.run(scenario()) == "free"


def test_connect_sees_calls_from_then_on(stub):
    server = stub()
    chat(server, "before"), send(f"{server.url}/nowhere", {})
    own, other = Stub.connect(server.url), Stub.connect(server.url, name="other")
    assert (own.url, own.requests, Stub.connect(server.url, "qa-f31-tool").requests) == (
        server.url,
        [],
        [],
    )
    with pytest.raises(LlmstubError, match="no log for the stub 'other'"):
        other.check(allow_empty=True)
    other.load("reply:other")
    assert (chat(own, "after").text, chat(other).text) == ("stub reply", "other")
    assert [[r.call for r in s.requests] for s in (own, other)] == [[2], [0]]
    own.check(), other.check(all_played=True)
    server.close()
    with pytest.raises(LlmstubError, match="Cannot reach"):
        own.check()


def test_check_tells_of_each_warning_once(stub):
    server = stub(strict=False)
    chat(server, result("a"))
    with pytest.warns(StubWarning, match="Call 0: tool_result_orphaned"):
        server.check()
    server.check()


def test_env_points_another_process_at_the_stub(stub, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "real")
    monkeypatch.setenv("NO_PROXY", "internal.example")
    env = (server := stub()).env
    assert (env["OPENAI_BASE_URL"], env["PATH"]) == (server.base_url, os.environ["PATH"])
    assert (env["no_proxy"], "ANTHROPIC_AUTH_TOKEN" in env) == ("internal.example,127.0.0.1", False)


def test_a_request_that_was_just_sent_is_always_seen(stub):
    server = stub("hang:300")
    for sent in range(1, 60):
        begin(server, chat_body("x" * 5000 * sent)).close()
        assert len(server.requests) == sent
    server.close()
    assert server.wait_for_hangup(count=50, timeout=0).call == 49


def test_a_blocking_wait_in_an_event_loop_says_so(shared):
    async def scenario():
        shared.wait_for(contains="never", timeout=0)

    with pytest.raises(AssertionError, match="blocked the running event loop"):
        asyncio.run(scenario())


def test_a_long_log_is_read_checked_and_compared_after_close():
    texts = [f"{number} {'a' * 1_000_000}" for number in range(6)]
    with Stub("reply:hi") as long:
        for text in texts:
            chat(long, text)
        chat(long, texts[4], assistant("hi"), "more")
    long.check()
    assert long.wait_for(contains="5 a") is long.requests[5]
    assert [request.messages[0].text for request in long.requests] == [*texts, texts[4]]
    assert (long.diff().a, long.diff().is_prefix) == (4, True)
