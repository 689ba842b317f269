"""An interaction's id says what a response's does, so here too the server stores no history."""

from collections.abc import Sequence

from llmstub.core.answer import STAMP_LENGTH, Answer
from llmstub.dialects.responses.ids import Previous, read_response_id, response_id


def interaction_id(answer: Answer, stamp: str, turns: int) -> str:
    return response_id(answer, stamp, turns, stored=True).replace("resp_", "v1_")


def stamp_in(given: str) -> str:
    """That of an interaction of llmstub's, or else an empty text."""
    return given.removeprefix("v1_")[:STAMP_LENGTH] if read_interaction_id(given, []) else ""


def read_interaction_id(given: str, answered: Sequence[str]) -> Previous | None:
    if not given.startswith("v1_"):
        return None
    return read_response_id(given.replace("v1_", "resp_", 1), answered)
