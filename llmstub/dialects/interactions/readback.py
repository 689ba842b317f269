"""Reading interactions back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core.answer import Usage
from llmstub.dialects.interactions.request import MEDIA, contents_in, is_from_model
from llmstub.dialects.readback import AnswerBuilder, Author, Readback, Reading, read_entries
from llmstub.dialects.shapes import Json, objects, text_or_empty

# By an interaction's status, or by the code of the error with which it failed.
_FINISH_REASONS = {
    "completed": None,
    "requires_action": None,
    "incomplete": "length",
    "safety": "content_filter",
    "malformed_tool_call": "malformed_function_call",
    "malformed_function_call": "malformed_function_call",
}
_FILTERS = ("recitation", "prohibited_content", "spii", "blocklist", "content_blocked")
# The Responses API has a `function_call` too.
_OWN_STEPS = ("user_input", "system_input", "model_output", "thought", "function_result")


class InteractionsReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        # With no step at all the key is left out, but `outputs` is the API's earlier form.
        for step in body["steps"] if "outputs" in body else body.get("steps") or ():
            _read_step(step, builder)
        word = body["status"]
        if word == "failed" and body.get("errors"):
            word = body["errors"][0]["code"]
        builder.end_with(word, _FINISH_REASONS, "content_filter" if word in _FILTERS else "")
        if body.get("usage"):
            builder.usage = _read_usage(body["usage"])
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        steps: dict[int, Json] = {}
        body: Json = {"status": None}
        for event in events:
            if event["event_type"] == "step.start":
                steps[event["index"]] = dict(event["step"])
            elif event["event_type"] == "step.delta":
                _add_delta(steps[event["index"]], event["delta"])
            elif event["event_type"].startswith("content."):
                raise ValueError("it is in the API's earlier form")
            elif self.ends_stream(event):
                body = event["interaction"]
        return body | {"steps": list(steps.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("event_type") == "interaction.completed"

    def saved_history(self, saved: Json | list[Any]) -> Any:
        steps = saved.get("steps", saved.get("input")) if isinstance(saved, dict) else saved
        return steps if any(map(self.is_entry, objects(steps))) else None

    def is_entry(self, value: Json) -> bool:
        return value.get("type") in _OWN_STEPS

    def authors(self, history: list[Json]) -> list[Author]:
        return [_author(text_or_empty(step.get("type"))) for step in history]

    def read_turn(self, entries: list[Json]) -> Reading:
        return read_entries(entries, _read_step)


def _author(kind: str) -> Author:
    if is_from_model(kind):
        return "model"
    return "agent" if kind in (*_OWN_STEPS, *MEDIA, "text") else "unknown"


def _add_delta(step: Json, delta: Json) -> None:
    """A list is replaced, not changed, as the events are assembled more than once."""
    if delta["type"] == "arguments_delta":
        step["arguments"] = text_or_empty(step.get("arguments")) + delta.get("arguments", "")
    elif delta["type"] == "thought_summary":
        step["summary"] = [*step.get("summary", ()), delta["content"]]
    elif step["type"] == "model_output":
        step["content"] = [*step.get("content", ()), delta]


def _read_step(step: Json, builder: AnswerBuilder) -> None:
    if step["type"] == "function_call":
        builder.add_function_call(step.get("name", ""), step.get("arguments") or {})
    elif step["type"] in ("thought", "model_output"):
        add = builder.add_reasoning if step["type"] == "thought" else builder.add_text
        for content in objects(step.get("summary")) or _contents(step):
            if content["type"] == "text":
                add(content.get("text"), continues=True)
                builder.leave_out_fields(content, "a text", ("type", "text"))
            else:
                builder.leave_out_type("content", content["type"])
    else:
        builder.leave_out_type("a step", step["type"])


def _contents(step: Json) -> list[Json]:
    content = step.get("content")
    return contents_in(content) if type(content) is str else objects(content)


def _read_usage(usage: Json) -> Usage:
    thoughts = usage.get("total_thought_tokens") or 0
    return Usage(
        usage.get("total_input_tokens") or 0,
        (usage.get("total_output_tokens") or 0) + thoughts,
        usage.get("total_cached_tokens") or 0,
        thoughts,
    )
