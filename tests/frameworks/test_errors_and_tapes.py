"""How litellm reads the errors, and a cassette that VCR.py itself wrote."""

import pytest
from helpers import user
from sdks import plain_and_streamed

from llmstub import error, tool
from llmstub.script import files

# For an overloaded provider, litellm goes by OpenAI's status and by the other two's wording.
MODELS = {
    "openai/gpt-4o": "ServiceUnavailableError",
    "openai/responses/gpt-5": "ServiceUnavailableError",
    "anthropic/claude-sonnet-4-5": "InternalServerError",
    "gemini/gemini-2.5-flash": "InternalServerError",
}


@plain_and_streamed
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["context_length", "auth", "rate_limit", "overloaded"])
def test_litellm_classifies_an_error_as_the_providers(llmstub, model, kind, stream):
    import litellm

    expected = {
        "context_length": "ContextWindowExceededError",
        "auth": "AuthenticationError",
        "rate_limit": "RateLimitError",
        "overloaded": MODELS[model],
    }[kind]
    llmstub.load(error(kind, retry_after=0.001))
    with pytest.raises(Exception) as caught:
        list(litellm.completion(model, [user("hi")], stream=stream, max_retries=0))
    raised = getattr(caught.value, "original_exception", None) or caught.value
    assert type(raised).__name__ == expected


def test_import_reads_what_vcr_wrote(llmstub, cli):
    import openai
    import vcr

    steps = [tool("f", {"a": "é"}), {"reply": "streamed", "reasoning": "Hm."}, error("auth")]
    llmstub.load(*steps, allow=["tool_not_offered"])
    with vcr.use_cassette(str(cli.folder / "tape.yaml")), openai.OpenAI() as client:
        client.chat.completions.create(model="m", messages=[user("hi")])
        list(client.responses.create(model="m", input="hi", stream=True))
        with pytest.raises(openai.AuthenticationError):
            client.responses.create(model="m", input="hi")
    cli.inline("import", "tape.yaml", "--out", "out.yaml")
    assert files.read_file(str(cli.folder / "out.yaml")).data == steps
