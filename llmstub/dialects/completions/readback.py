"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.dialects import openai
from llmstub.dialects.readback import DONE, Readback
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json

_FINISH_REASONS = {reason: reason for reason in ("stop", "length", "content_filter")}


class CompletionsReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder, choice = AnswerBuilder(), body["choices"][0]
        builder.add_text(choice["text"])
        builder.end_with(choice.get("finish_reason"), _FINISH_REASONS)
        builder.leave_out_choices(len(body["choices"]))
        builder.leave_out_fields(choice, "the choice", ("text", "index", "finish_reason"))
        builder.usage = openai.read_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        choices: dict[int, Json] = {0: {"text": ""}}
        usage = None
        for event in events:
            usage = event.get("usage") or usage
            for piece in event["choices"]:
                choice = choices.setdefault(piece.get("index", 0), {"text": ""})
                choice |= piece | {"text": choice["text"] + piece["text"]}
        return {"choices": list(choices.values()), "usage": usage}

    def ends_stream(self, data: Json | bytes) -> bool:
        return data == DONE

    def saved_history(self, saved: Json | list[Any]) -> Any:
        """A prompt has no turns."""

    def read_turn(self, entries: list[Json]) -> Reading:
        raise ValueError("a prompt has no turns")
