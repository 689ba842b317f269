"""The messages of the coding agent pi, which saves them in a form that is no provider's."""

from llmstub.core import jsontext
from llmstub.core.conversation import ToolCall
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json
from llmstub.record.formats.conversation import read_turns
from llmstub.record.steps import Recorded

_STOP_REASONS = {"stop": None, "toolUse": None, "length": "length"}


def read(history: list[Json], path: str) -> list[Recorded]:
    """Each of the assistant's messages is the answer to one call."""
    answers = [message for message in history if message.get("role") == "assistant"]
    calls = read_turns(answers, _read_message, path)
    for number, message in enumerate(answers):
        ending = message.get("stopReason")
        if ending in ("error", "aborted"):
            what = f"the whole call, of which pi saved only that it ended as {ending}"
            calls[number] = Recorded(None, [what], number)
    return calls


def _read_message(message: Json) -> Reading:
    builder = AnswerBuilder()
    for block in message["content"]:
        if block["type"] == "text":
            builder.add_text(block["text"])
        elif block["type"] == "thinking":
            builder.add_reasoning(block["thinking"])
        elif block["type"] == "toolCall":
            builder.add_call(ToolCall("", block["name"], jsontext.dumps(block["arguments"])))
        else:
            builder.leave_out_type("a block", block["type"])
    builder.end_with(message.get("stopReason"), _STOP_REASONS)
    return builder.build()
