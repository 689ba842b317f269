"""Reading the provider's answers back, for ``record`` and ``import``."""

from collections.abc import Iterator
from typing import Any

from llmstub.core.text import quote
from llmstub.dialects import openai
from llmstub.dialects.readback import Author, Readback, author_by_role
from llmstub.dialects.reading import NO_STOP_REASON, AnswerBuilder, Reading
from llmstub.dialects.responses import tools
from llmstub.dialects.shapes import Json, objects, text_or_empty

# For each delta of a text: the list in its item, the type of the part, and the part's key.
_TEXT_DELTAS = {
    "output_text.delta": ("content", "output_text", "text"),
    "refusal.delta": ("content", "refusal", "refusal"),
    "reasoning_text.delta": ("content", "reasoning_text", "text"),
    "reasoning_summary_text.delta": ("summary", "summary_text", "text"),
}
_CALL_DELTAS = {
    "function_call_arguments.delta": "arguments",
    "custom_tool_call_input.delta": "input",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_INCOMPLETE = {"max_output_tokens": "length", "content_filter": "content_filter"}

_MODEL_TYPES = ("reasoning", "mcp_list_tools", "mcp_approval_request")
_AGENT_TYPES = (
    "agent_message",
    "additional_tools",
    "compaction",
    "compaction_trigger",
    "mcp_approval_response",
)
_OWN_PARTS = ("input_text", "output_text")


class ResponsesReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder = _read_items(body["output"])
        status = body.get("status")
        if status == "incomplete":
            builder.end_with((body.get("incomplete_details") or {}).get("reason"), _INCOMPLETE)
        elif status is None:
            builder.leave_out(NO_STOP_REASON)
        elif status != "completed":
            builder.leave_out(f"the status {quote(str(status), 60)}: it is replayed as completed")
        builder.usage = openai.read_usage(body.get("usage"), "input_tokens", "output_tokens")
        return builder.build(reasoning_separator="\n")

    def assemble(self, events: list[Json]) -> Json:
        items: dict[Any, Json] = {}
        response: Json = {}
        for event in events:
            kind, at = event.get("type", "").removeprefix("response."), event.get("output_index")
            if self.ends_stream(event):
                response = event["response"]
            elif kind in ("output_item.added", "output_item.done"):
                items[at] = dict(event["item"])
            elif kind in _CALL_DELTAS:
                key = _CALL_DELTAS[kind]
                items[at][key] = text_or_empty(items[at].get(key)) + event["delta"]
            elif kind in _TEXT_DELTAS:
                holder, part, key = _TEXT_DELTAS[kind]
                item = items.setdefault(at, {"type": _type_with(part)})
                # The part is replaced, not changed, as the events are assembled more than once.
                *earlier, last = item.get(holder) or [{"type": part, key: ""}]
                item[holder] = [*earlier, last | {key: last.get(key, "") + event["delta"]}]
        return {**response, "output": response.get("output") or list(items.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("type") in _LAST_EVENTS

    def error_in(self, data: Json) -> Json | None:
        if data.get("type") == "error":
            return super().error_in(data) or data
        return super().error_in(data["response"] if type(data.get("response")) is dict else data)

    def saved_history(self, saved: Json | list[Any]) -> Any:
        if isinstance(saved, dict):
            items = saved.get("input", saved.get("output"))
            return [] if type(items) is str else items
        items = objects(saved)
        parts = [part for item in items for part in objects(item.get("content"))]
        has_own_part = any(part.get("type") in _OWN_PARTS for part in parts)
        return saved if has_own_part or any(map(_is_from_model, items)) else None

    def is_entry(self, value: Json) -> bool:
        return _author(value) != "unknown"

    def authors(self, history: list[Json]) -> list[Author]:
        return [
            "model" if is_hosted else _author(item)
            for item, is_hosted in zip(history, _are_run_by_provider(history), strict=True)
        ]

    def read_turn(self, entries: list[Json]) -> Reading:
        return _read_items(entries).build(reasoning_separator="\n")


def _type_with(part_type: str) -> str:
    return "message" if part_type in ("output_text", "refusal") else "reasoning"


def _is_from_model(item: Json) -> bool:
    """Whether it is an item, other than a message, that only an answer holds."""
    return tools.type_of(item) in _MODEL_TYPES or tools.type_of(item).endswith("_call")


def _author(item: Json) -> Author:
    kind = tools.type_of(item)
    if kind == "message":
        return author_by_role(item.get("role"))
    is_stored_answer = text_or_empty(item.get("id")).startswith(("msg_", "rs_", "fc_"))
    if _is_from_model(item) or (kind == "item_reference" and is_stored_answer):
        return "model"
    return "agent" if kind in _AGENT_TYPES or kind.endswith("_output") else "unknown"


def _are_run_by_provider(items: list[Json]) -> Iterator[bool]:
    """A result is the provider's if its call was. A call is judged by itself alone."""
    hosted_calls = set()
    for item in items:
        is_hosted = tools.is_run_by_provider(item)
        call_id = text_or_empty(item.get("call_id"))
        if is_hosted and call_id:
            hosted_calls.add(call_id)
        yield is_hosted or (tools.type_of(item).endswith("_output") and call_id in hosted_calls)


def _read_items(items: list[Json]) -> AnswerBuilder:
    builder = AnswerBuilder()
    for at, item in enumerate(items):
        kind = tools.type_of(item)
        if kind == "message":
            _read_message(item.get("content") or [], builder)
        elif kind == "reasoning":
            _read_reasoning(item, builder)
        elif kind in tools.CALL_KINDS and not tools.is_run_by_provider(item):
            builder.add_call(tools.read_call(tools.CALL_KINDS[kind], item | {"call_id": ""}, at))
        else:
            builder.leave_out_type("an item", kind)
    if not builder.calls and any(item.get("phase") == "commentary" for item in items):
        builder.leave_out("that a message was commentary, and not the final answer")
    return builder


def _read_message(content: Any, builder: AnswerBuilder) -> None:
    if type(content) is str:
        builder.add_text(content)
        return
    for part in content:
        if part["type"] in (*_OWN_PARTS, "text"):
            builder.add_text(part["text"])
            builder.leave_out_fields(part, "a text part", ("type", "text"))
        elif part["type"] == "refusal":
            builder.add_refusal(part["refusal"])
        else:
            builder.leave_out_type("a part", part["type"])


def _read_reasoning(item: Json, builder: AnswerBuilder) -> None:
    summary = [part.get("text") for part in objects(item.get("summary"))]
    content = [part.get("text") for part in objects(item.get("content"))]
    for text in summary or content:
        builder.add_reasoning(text)
    if summary and any(content) and content != summary:
        builder.leave_out("the full reasoning: its summary is kept")
