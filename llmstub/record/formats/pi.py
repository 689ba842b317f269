"""The messages of the coding agent pi, which saves them in a form that is no provider's."""

from llmstub.core import jsontext
from llmstub.core.conversation import ToolCall
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json
from llmstub.record.formats.conversation import unreadable_turn
from llmstub.record.steps import UNREADABLE, Recorded, step_of

_STOP_REASONS = {"stop": None, "toolUse": None, "length": "length"}


def is_own(history: list[Json]) -> bool:
    return any("stopReason" in message for message in history)


def read(history: list[Json], path: str) -> list[Recorded]:
    """Each of the assistant's messages is the answer to one call."""
    calls = []
    answers = (message for message in history if message.get("role") == "assistant")
    for number, message in enumerate(answers):
        try:
            answer, left_out = _read_message(message)
        except UNREADABLE as error:
            raise unreadable_turn(path, number, error) from None
        if message.get("stopReason") in ("error", "aborted"):
            what = (
                f"the whole call, of which pi saved only that it ended as {message['stopReason']}"
            )
            calls.append(Recorded(None, [what], number))
        else:
            calls.append(Recorded(step_of(answer), left_out, number))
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
