"""The kinds of file that ``import`` reads. Each has a module here, and a row in the manual."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from llmstub.record.formats import conversation, har, log, transcript, vcr
from llmstub.record.formats.source import Source
from llmstub.record.steps import Recorded


class Format(NamedTuple):
    name: str
    read: Callable[[Source], list[Recorded] | None]
    """It returns None for a file of another kind."""
    hint: str
    """What to do about a file of this kind that gives no step."""


_OF_CALLS = "A step is made of each call that asks for an answer in an API which llmstub serves."
_OF_TURNS = "A step is made of each of the model's turns."

FORMATS = (
    Format("a VCR.py cassette", partial(vcr.read, "interactions", "VCR.py"), _OF_CALLS),
    Format("a cassette of Ruby's VCR", partial(vcr.read, "http_interactions", "VCR"), _OF_CALLS),
    Format("a HAR file", har.read, _OF_CALLS),
    Format("an llmstub log", log.read, log.HINT),
    Format("a list of messages or a request body", conversation.read, _OF_TURNS),
    Format("a JSON Lines transcript", transcript.read, _OF_TURNS),
)
