"""OpenAI's moderations. Nothing is flagged, unless a rule of the script names categories."""

import re

from llmstub.core import limits
from llmstub.core.conversation import Conversation, Message
from llmstub.core.kinds import EMBEDDING_INPUT
from llmstub.dialects.base import Json, Target
from llmstub.dialects.shapes import between, content, need, objects, optional, wrong

_CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening"),
    *("illicit", "illicit/violent", "self-harm", "self-harm/instructions", "self-harm/intent"),
    *("sexual", "sexual/minors", "violence", "violence/graphic"),
)


def parse(target: Target, body: Json) -> Conversation:
    given = body.get("input")
    if type(given) is str or objects(given):  # A list of parts is one input.
        text, attachments = content(given, "input")
        inputs = [Message(EMBEDDING_INPUT, text, attachments=attachments)]
    elif type(given) is list:
        between(len(given), 1, limits.EMBEDDING_INPUTS, "input")
        inputs = [
            Message(EMBEDDING_INPUT, need(text, str, "input", at)) for at, text in enumerate(given)
        ]
    else:
        raise wrong(given, "a string or an array", "input")
    return Conversation(optional(body.get("model"), "omni-moderation-latest", "model"), inputs)


def respond(conversation: Conversation, reply: str = "") -> Json:
    """``reply`` lists the categories to flag."""
    flagged = re.findall(r"[^\s,]+", reply)
    categories = dict.fromkeys(_CATEGORIES, False) | dict.fromkeys(flagged, True)
    result = {
        "flagged": bool(flagged),
        "categories": categories,
        "category_scores": {
            name: 0.99 if is_hit else 0.0001 for name, is_hit in categories.items()
        },
        "category_applied_input_types": {name: ["text"] for name in categories},
    }
    results = (result for _ in conversation.messages)
    return {"id": "modr-llmstub", "model": conversation.model, "results": results}
