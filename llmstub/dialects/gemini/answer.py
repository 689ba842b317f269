"""An answer as Gemini words it. A stream is a run of bodies, each with one piece."""

from collections.abc import Iterator

from llmstub.core.answer import Answer, Part, Usage, generated_id
from llmstub.core.conversation import Conversation
from llmstub.dialects import signatures
from llmstub.dialects.base import Json, object_arguments
from llmstub.dialects.framing import Event
from llmstub.dialects.models import known_model

_FINISH = {
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
    "malformed_function_call": "MALFORMED_FUNCTION_CALL",
}


class Chunks:
    def __init__(self, answer: Answer, stamp: str, conversation: Conversation) -> None:
        self._answer = answer
        self._stamp = stamp
        self._conversation = conversation
        self._model = known_model(conversation.model)
        self._choices = range(conversation.choices)
        self._finish = _FINISH.get(answer.finish_reason) or _FINISH[answer.common_finish]
        if answer.is_refusal and self._finish == "STOP":
            self._finish = "SAFETY"
        self._parts = answer.parts
        if "no_parts" in answer.quirks or "no_candidates" in answer.quirks:
            self._parts = []
        elif self._finish != "STOP":
            # An answer that was blocked, or ran out of tokens, has no empty text.
            self._parts = [part for part in answer.parts if part.text or part.kind == "call"]

    def whole(self) -> Json:
        candidates = []
        for choice in self._choices:
            parts = [self._part(part, part.text, choice) for part in self._parts]
            if parts:
                parts[-1] |= self._closing_signature()
            candidates.append(parts)
        return self._body(candidates, is_last=True)

    def streamed(self) -> Iterator[Event]:
        for part in self._parts:
            # A function call is never split over chunks.
            for piece in [part.text] if part.kind == "call" else part.pieces:
                candidates = [[self._part(part, piece, choice)] for choice in self._choices]
                yield Event(self._body(candidates, is_last=False), "", True)
        last = [{"text": "", **self._closing_signature()}] if self._parts else []
        yield Event(self._body([last for _ in self._choices], is_last=True))

    def _part(self, part: Part, text: str, choice: int) -> Json:
        if part.kind == "reasoning":
            return {"text": text, "thought": True}
        if part.kind == "text":
            return {"text": text}
        call = self._answer.calls[part.call_index]
        called: Json = {"name": call.name, "args": object_arguments(call)}
        if call.id or not self._model.is_before("gemini", 3):
            call_id = self._answer.call_id("call_", self._stamp, part.call_index, choice)
            called = {"id": call_id, **called}
        if part.call_index or self._model.is_before("gemini", 2, 5):
            return {"functionCall": called}
        return {"functionCall": called, "thoughtSignature": signatures.sign(self._stamp)}

    def _closing_signature(self) -> Json:
        """An answer without a call has its signature on its last part."""
        if self._answer.calls or not self._model.is_from("gemini", 3):
            return {}
        return {"thoughtSignature": signatures.sign(self._stamp)}

    def _body(self, candidates: list[list[Json]], is_last: bool) -> Json:
        """``candidates`` has the parts of each."""
        ending = {"finishReason": self._finish} if is_last else {}
        body: Json = {
            "candidates": [
                {"content": self._content(parts), **ending, "index": index}
                for index, parts in enumerate(candidates)
            ]
        }
        if "no_candidates" in self._answer.quirks:
            body = {"promptFeedback": {"blockReason": "SAFETY"}}
        if usage := self._answer.usage:
            so_far = usage if is_last else usage._replace(completion=0, reasoning=0)
            body["usageMetadata"] = _usage(so_far)
        body["modelVersion"] = self._conversation.model
        body["responseId"] = generated_id("", self._stamp)
        return body

    def _content(self, parts: list[Json]) -> Json:
        if parts:
            return {"parts": parts, "role": "model"}
        return {"role": "model"} if self._finish in ("STOP", "MAX_TOKENS") else {}


def _usage(usage: Usage) -> Json:
    optional_counts = {
        "candidatesTokenCount": usage.completion - usage.reasoning,
        "cachedContentTokenCount": usage.cached,
        "thoughtsTokenCount": usage.reasoning,
    }
    return {
        "promptTokenCount": usage.prompt,
        **{key: tokens for key, tokens in optional_counts.items() if tokens},
        "totalTokenCount": usage.prompt + usage.completion,
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": usage.prompt}],
    }
