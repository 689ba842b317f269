"""What the clients of Bedrock, Vertex AI and Ollama see of each error, fault and wait."""

import pytest
from cloud_and_ollama_sdks import CLIENTS, each_client
from helpers import raised_by
from sdks import plain_and_streamed

from llmstub import error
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
