"""Claude's Messages on Bedrock's ``invoke`` routes, with Bedrock's errors and framing."""

from collections.abc import Collection, Iterator

from llmstub.core.conversation import Conversation
from llmstub.core.errors import BadRequest
from llmstub.core.text import quote
from llmstub.dialects.anthropic import checks, request
from llmstub.dialects.anthropic.dialect import Anthropic
from llmstub.dialects.anthropic.readback import AnthropicReadback
from llmstub.dialects.base import Json, Route, Target
from llmstub.dialects.bedrock import service
from llmstub.dialects.bedrock.eventstream import Chunks
from llmstub.dialects.framing import Framing
from llmstub.dialects.rules import Checked, Mistake


def _envelope(checked: Checked) -> Iterator[Mistake]:
    yield from checks.version_is_named(checked)
    for key in ("model", "stream"):
        if key in checked.body:
            yield "foreign_field", {"key": key}


class _Readback(service.BedrockReadback, AnthropicReadback):
    stream_framing = Chunks()


class ClaudeOnBedrock(service.Bedrock, Anthropic):
    rules = checks.rules_with(_envelope)
    readback = _Readback()

    def routes(self) -> list[Route]:
        return [Route("/invoke", self, _parse), Route("/invoke-with-response-stream", self, _parse)]

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        return Chunks()


def _parse(target: Target, body: Json) -> Conversation:
    model = service.model_in(target)
    # Behind a profile's ARN, only the body shows that the model is Amazon's Nova.
    is_nova = "inferenceConfig" in body or "schemaVersion" in body
    if "messages" not in body or is_nova or not service.may_be_claude(model):
        raise BadRequest(
            f"llmstub cannot read this call to {quote(model)}. On this route it reads only "
            "Claude's Messages. Converse takes any chat model, and no embeddings are served."
        )
    is_stream = target.path.rstrip("/").endswith("-stream")
    return request.parse(target, body | {"model": model, "stream": is_stream})
