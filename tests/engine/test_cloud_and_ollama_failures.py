"""What the clients of Bedrock, Vertex AI and Ollama see of each error, fault and wait."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest
from cloud_and_ollama_sdks import CLIENTS, each_client
from helpers import chain, raised_by, until
from sdks import plain_and_streamed

from llmstub import error, fault, hang, hold
from llmstub.core import kinds

TEXT = "one two three four"
ERRORS = {  # The status on Bedrock, Vertex AI and Ollama; then the class that boto3 raises.
    "auth": (403, 401, 401, "AccessDeniedException"),
    "permission": (403, 403, 403, "AccessDeniedException"),
    "model_not_found": (400, 404, 404, "ValidationException"),
    "context_length": (400, 400, 400, "ValidationException"),
    "content_filter": (400, 400, 400, "ValidationException"),
    "too_large": (400, 413, 413, "ValidationException"),
    "rate_limit": (429, 429, 429, "ThrottlingException"),
    "insufficient_quota": (429, 400, 429, "ThrottlingException"),
    "server_error": (500, 500, 500, "InternalServerException"),
    "overloaded": (503, 529, 503, "ServiceUnavailableException"),
    "bad_gateway": (502, 502, 502, "ClientError"),
}
# What boto3, anthropic and ollama raise. With None, the client raises nothing and has no content.
PLAIN_FAULTS = {
    "reset": ("ConnectionClosedError", "APIConnectionError", "ReadError"),
    "cut": ("ConnectionClosedError", "APIConnectionError", "RemoteProtocolError"),
    "truncate": (None, "JSONDecodeError", "JSONDecodeError"),
    "malformed": (None, "JSONDecodeError", "JSONDecodeError"),
    "empty": (None, "JSONDecodeError", "JSONDecodeError"),
    "error_in_200": (None, None, "ValidationError"),
}
# By kind and `after`: the text that comes first, and then what the same three raise.
STREAM_FAULTS = {
    ("reset", None): ("", "ConnectionClosedError", "APIConnectionError", "ReadError"),
    ("reset", 3): ("one two three", "ProtocolError", "APIConnectionError", "ReadError"),
    ("cut", None): ("one two", "ProtocolError", "APIConnectionError", "RemoteProtocolError"),
    ("truncate", None): ("one two", None, None, None),
    ("malformed", None): ("one two", None, "JSONDecodeError", "JSONDecodeError"),
    ("empty", None): ("", None, None, None),
    ("error_in_200", None): ("", "EventStreamError", "APIStatusError", "ResponseError"),
}
COLUMNS = {"converse": 0, "claude on bedrock": 1, "claude on vertex": 1, "ollama": 2}
# Where anthropic 0.x, which the tests of the floors use, raises something else in a stream.
OLD_ANTHROPIC = {
    ("claude on bedrock", "reset", 3): "ReadError",
    ("claude on vertex", "reset", 3): "ReadError",
    ("claude on bedrock", "cut", None): "RemoteProtocolError",
    ("claude on vertex", "cut", None): "RemoteProtocolError",
    ("claude on bedrock", "error_in_200", None): "ValueError",
}


def outcome(action):
    """The name of what the action raises, or else what it returns."""
    try:
        return action()
    except Exception as raised:
        return type(raised).__name__


@each_client
@plain_and_streamed
def test_each_error_has_the_providers_status(llmstub, client, stream):
    column = {"claude on vertex": 1, "ollama": 2}.get(client, 0)
    llmstub.load(*map(error, kinds.ERRORS))
    with CLIENTS[client](llmstub.url) as sdk:
        raised = {kind: raised_by(sdk.ask, stream) for kind in kinds.ERRORS}
    if client == "converse":
        assert {
            kind: (each.response["ResponseMetadata"]["HTTPStatusCode"], type(each).__name__)
            for kind, each in raised.items()
        } == {kind: (row[0], row[3]) for kind, row in ERRORS.items()}
    else:
        statuses = {kind: each.status_code for kind, each in raised.items()}
        assert statuses == {kind: row[column] for kind, row in ERRORS.items()}


@pytest.mark.parametrize(
    ("client", "words"),
    [
        ("converse", "(throttlingException)"),
        ("claude on bedrock", "Too many requests"),
        ("claude on vertex", "rate_limit_error"),
        ("ollama", "too many requests"),
    ],
)
def test_an_error_can_come_inside_a_stream(llmstub, client, words):
    llmstub.load(error("rate_limit", reply=TEXT, after=2))
    with CLIENTS[client](llmstub.url) as sdk:
        assert words in str(raised_by(sdk.ask, True))
        assert sdk.seen == "one two"


@pytest.mark.parametrize("client", ["converse", "claude on bedrock", "claude on vertex"])
def test_a_clients_retry_takes_the_next_step(llmstub, client):
    llmstub.load(error("rate_limit", retry_after=0.01), "reply:second")
    with CLIENTS[client](llmstub.url, retries=1) as sdk:
        assert sdk.ask(False).text == "second"


@each_client
@pytest.mark.parametrize("kind", kinds.FAULTS)
def test_what_a_client_makes_of_a_fault_in_a_plain_answer(llmstub, client, kind):
    llmstub.load(fault(kind, reply=TEXT), strict=True)
    with CLIENTS[client](llmstub.url) as sdk:
        assert outcome(sdk.fetch) == PLAIN_FAULTS[kind][COLUMNS[client]]
    assert [request.warnings for request in llmstub.requests] == [[]]


@each_client
@pytest.mark.parametrize(("kind", "after"), STREAM_FAULTS)
def test_what_a_client_makes_of_a_fault_in_a_stream(llmstub, client, kind, after):
    seen, *names = STREAM_FAULTS[kind, after]
    raised = names[COLUMNS[client]]
    if (client, kind) == ("converse", "malformed"):
        seen = "one two<empty event> three four"
    if version("anthropic").startswith("0."):
        raised = OLD_ANTHROPIC.get((client, kind, after), raised)
    llmstub.load(fault(kind, reply=TEXT, after=after), strict=True)
    with CLIENTS[client](llmstub.url) as sdk:
        assert (outcome(sdk.drain), sdk.seen) == (raised, seen)
    assert [request.warnings for request in llmstub.requests] == [[]]


@each_client
def test_a_stall_ends_in_the_clients_timeout_and_the_hangup_is_seen(llmstub, client):
    llmstub.load(hang(300, reply=TEXT, after=2), strict=True)
    timeout = "ReadTimeoutError" if client == "converse" else "ReadTimeout"
    with CLIENTS[client](llmstub.url, timeout=0.5) as sdk:
        assert timeout in chain(raised_by(sdk.drain))
    assert (sdk.seen, llmstub.wait_for_hangup().call) == ("one two", 0)


@each_client
def test_a_held_stream_gives_its_first_pieces_at_once_and_the_rest_on_release(llmstub, client):
    llmstub.load(hold(reply=TEXT, after=2), strict=True)
    with CLIENTS[client](llmstub.url) as sdk, ThreadPoolExecutor() as pool:
        asking = pool.submit(sdk.ask, True)
        until(lambda: len(sdk.seen) >= len("one two") or asking.done())
        assert (sdk.seen, llmstub.release()) == ("one two", 1)
        assert asking.result().text == TEXT
