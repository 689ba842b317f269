"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core import kinds
from llmstub.core.answer import Answer, usual_finish
from llmstub.core.conversation import Conversation
from llmstub.dialects import openai
from llmstub.dialects.base import Json
from llmstub.dialects.chat.request import ARGUMENTS_KEY, read_message
from llmstub.dialects.readback import Readback
from llmstub.dialects.shapes import (
    text_or_empty,
)


class ChatReadback(Readback):
    def read_answer(self, body: Json) -> Answer:
        choice = body["choices"][0]
        message = read_message({**choice["message"], "role": "assistant"}, 0, Conversation(""))
        reason = choice.get("finish_reason")
        if reason not in kinds.FINISH_REASONS:
            reason = usual_finish(message.tool_calls)
        is_refusal = bool(choice["message"].get("refusal"))
        usage = openai.read_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
        return Answer(
            message.text, message.reasoning, message.tool_calls, is_refusal, reason, usage
        )

    def assemble(self, events: list[Json]) -> Json:
        message: Json = {}
        calls: dict[Any, Json] = {}
        choice: Json = {"message": message}
        body: Json = {"choices": [choice]}
        for event in events:
            body["usage"] = event.get("usage") or body.get("usage")
            for part in event.get("choices") or ():
                if part.get("index"):
                    continue
                choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
                delta = part.get("delta") or {}
                for key in ("content", "refusal", "reasoning_content", "reasoning"):
                    message[key] = message.get(key, "") + text_or_empty(delta.get(key))
                for piece in delta.get("tool_calls") or ():
                    # Without an index, an id starts the next call.
                    at = piece.get("index", len(calls) - (0 if piece.get("id") else 1))
                    kind = "custom" if "custom" in piece else "function"
                    empty = {"name": "", ARGUMENTS_KEY[kind]: ""}
                    call = calls.setdefault(at, {"id": "", "type": kind, kind: empty})
                    for key in call[call["type"]]:
                        call[call["type"]][key] += (piece.get(call["type"]) or {}).get(key) or ""
        message["tool_calls"] = list(calls.values())
        return body

    def ends_stream(self, data: Json | bytes) -> bool:
        return data == b"[DONE]"

    def saved_request(self, saved: Json | list[Any]) -> Json | None:
        if isinstance(saved, list):
            return {"messages": saved}
        return saved if "messages" in saved else None
