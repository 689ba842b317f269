"""Reading Ollama's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core import jsontext
from llmstub.core.answer import Usage
from llmstub.core.conversation import ToolCall
from llmstub.dialects.framing import Framing, JsonLines
from llmstub.dialects.readback import Readback, read_entries, saved_messages
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json, object_or_empty, objects

_MESSAGE_KEYS = ("role", "content", "thinking", "tool_calls")


class OllamaReadback(Readback):
    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        return JsonLines() if "ndjson" in content_type else None

    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        _read_message(body["message"], builder)
        builder.end_with(body.get("done_reason"), {"stop": None, "length": "length"})
        if "eval_count" in body:
            builder.usage = Usage(body.get("prompt_eval_count", 0), body["eval_count"])
        if body.get("logprobs"):
            builder.leave_out("the field 'logprobs' of the answer")
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        message: Json = {}
        for event in events:
            body |= event
            message |= event["message"]
        deltas = [event["message"] for event in events]
        for key in ("content", "thinking"):
            message[key] = "".join(delta.get(key) or "" for delta in deltas)
        message["tool_calls"] = [call for delta in deltas for call in delta.get("tool_calls") or ()]
        return body | {"message": message}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("done") is True

    def error_in(self, data: Json) -> Json | None:
        return {"message": data["error"]} if type(data.get("error")) is str else None

    def saved_history(self, saved: Json | list[Any]) -> Any:
        return saved_messages(saved, _is_own)

    def read_turn(self, entries: list[Json]) -> Reading:
        return read_entries(entries, _read_message, separator="\n")


def _is_own(message: Json) -> bool:
    """Its messages are like Chat's, but for arguments that are an object."""
    functions = [
        object_or_empty(call.get("function")) for call in objects(message.get("tool_calls"))
    ]
    has_own_call = any(type(function.get("arguments")) is dict for function in functions)
    return has_own_call or type(message.get("thinking")) is str


def _read_message(message: Json, builder: AnswerBuilder) -> None:
    builder.add_reasoning(message.get("thinking"))
    builder.add_text(message.get("content"))
    for call in message.get("tool_calls") or ():
        function = call["function"]
        builder.add_call(ToolCall("", function["name"], jsontext.dumps(function["arguments"])))
    builder.leave_out_fields(message, "the message", _MESSAGE_KEYS)
