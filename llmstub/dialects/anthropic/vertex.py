"""Claude's Messages on Vertex AI, where the path names the model."""

from llmstub.core.conversation import Conversation
from llmstub.dialects.anthropic import checks, request
from llmstub.dialects.anthropic.dialect import Anthropic
from llmstub.dialects.base import Json, Route, Target, counting_tokens


class ClaudeOnVertex(Anthropic):
    rules = checks.rules_with(checks.version_is_named)

    def routes(self) -> list[Route]:
        return [
            Route(":rawPredict", self, _parse, read_history=request.read_history),
            Route(":streamRawPredict", self, _parse, read_history=request.read_history),
            Route(
                "/count-tokens:rawPredict",
                self,
                request.parse_prompt,
                counting_tokens("input_tokens"),
            ),
        ]


def _parse(target: Target, body: Json) -> Conversation:
    return request.parse(target, body | {"model": target.google_model})
