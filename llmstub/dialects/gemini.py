"""Google Gemini. Its REST API takes every field name in camelCase and in snake_case."""

import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from llmstub.core import fastjson, limits
from llmstub.core.answer import Answer, Failure, Part, Usage, generated_id, usual_finish
from llmstub.core.conversation import (
    Conversation,
    Demands,
    Message,
    Refusal,
    Tool,
    ToolCall,
    add_call,
    add_text,
)
from llmstub.core.errors import BadRequest
from llmstub.core.kinds import EMBEDDING_INPUT
from llmstub.dialects import base, rules
from llmstub.dialects.base import KEY, MODEL, Dialect, ErrorRow, Json, Route, Target
from llmstub.dialects.embeddings import embed
from llmstub.dialects.framing import Event, Framing, JsonArray
from llmstub.dialects.shapes import (
    At,
    attachment,
    between,
    need,
    object_or_empty,
    objects,
    one_of,
    optional,
    text_or_empty,
)

_INVALID = "INVALID_ARGUMENT"
_ERRORS = {
    "auth": ErrorRow(400, _INVALID, "API key not valid. Please pass a valid API key."),
    "permission": ErrorRow(403, "PERMISSION_DENIED", "The caller does not have permission"),
    "model_not_found": ErrorRow(
        404, "NOT_FOUND", "models/{model} is not found, or is not supported for generateContent."
    ),
    "context_length": ErrorRow(
        400,
        _INVALID,
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    ),
    "content_filter": ErrorRow(400, _INVALID, "The response was blocked."),
    "too_large": ErrorRow(413, _INVALID, "Request payload size exceeds the limit."),
    "rate_limit": ErrorRow(
        429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."
    ),
    "insufficient_quota": ErrorRow(
        429,
        "RESOURCE_EXHAUSTED",
        "You exceeded your current quota, please check your plan and billing details.",
    ),
    "server_error": ErrorRow(500, "INTERNAL", "An internal error has occurred."),
    "overloaded": ErrorRow(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
}
_STATUSES = {row.status: row.type for row in _ERRORS.values()} | {
    401: "UNAUTHENTICATED",
    409: "ABORTED",
    504: "DEADLINE_EXCEEDED",
}
_DETAILS: dict[str | None, tuple[str, Json]] = {
    "auth": ("ErrorInfo", {"reason": "API_KEY_INVALID", "domain": "googleapis.com"}),
    "insufficient_quota": (
        "QuotaFailure",
        {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]},
    ),
}

_MISCOUNTED = Refusal(
    "tool_call_unanswered",
    "Please ensure that the number of function response parts is equal to the number of function "
    "call parts of the function call turn.",
)
_WORDING = {
    "call_unanswered": _MISCOUNTED,
    "result_unknown": _MISCOUNTED,
    "result_repeated": _MISCOUNTED,
    "result_alone": Refusal(
        "tool_result_orphaned",
        "Please ensure that function response turn comes immediately after a function call turn.",
    ),
}
_NO_CONTENTS = "* GenerateContentRequest.contents: contents is not specified"
_ROLES = {"user": "user", "model": "assistant", "function": "user", "tool": "user"}
_FINISH = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


class Gemini(Dialect):
    rules = rules.Rules((rules.results_follow_calls,), _WORDING)
    errors = _ERRORS
    content_keys = ("contents", "systemInstruction", "system_instruction", "tools")
    variables = {
        "GOOGLE_GEMINI_BASE_URL": "{url}",
        "GEMINI_API_BASE": "{url}/v1beta",
        **dict.fromkeys(("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"), KEY),
        **dict.fromkeys(("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"), None),
        **dict.fromkeys(("GOOGLE_GENAI_API_KEY", "GOOGLE_GENAI_ACCESS_TOKEN"), None),
        **dict.fromkeys(("GOOGLE_GENAI_DEFAULT_HEADERS", "GOOGLE_VERTEX_BASE_URL"), None),
    }

    def routes(self) -> list[Route]:
        return [
            Route(":generateContent", self, parse),
            Route(":streamGenerateContent", self, parse),
            Route(":countTokens", self, parse, _count_tokens),
            Route(":embedContent", self, _parse_embeddings, _embed_one),
            Route(":batchEmbedContents", self, _parse_embeddings, _embed_all),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        native = "/v1beta/" in path and "/openai/" not in path
        return native or "x-goog-api-key" in headers or "&key=" in f"&{query}"

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        candidates = [
            [_part(answer, stamp, part, part.text, choice) for part in answer.parts]
            for choice in range(conversation.choices)
        ]
        return _body(answer, stamp, conversation, candidates, is_last=True)

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        choices = range(conversation.choices)
        for part in answer.parts:
            # A function call is never split over chunks.
            for piece in [part.text] if part.kind == "call" else part.pieces:
                candidates = [[_part(answer, stamp, part, piece, choice)] for choice in choices]
                yield Event(_body(answer, stamp, conversation, candidates, is_last=False), "", True)
        candidates = [[{"text": ""}] for _ in choices]
        yield Event(_body(answer, stamp, conversation, candidates, is_last=True))

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        asks_for_sse = conversation.options
        return super().framing(conversation, quirks) if asks_for_sse else JsonArray()

    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        if start.lstrip().startswith(b"["):
            return JsonArray()
        return super().framing_of(content_type, start)

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        return base.unsendable_arguments(answer)

    def model(self, name: str) -> Json:
        methods = ["generateContent", "countTokens", "embedContent"]
        return {
            "name": f"models/{name}",
            "displayName": name,
            "supportedGenerationMethods": methods,
        }

    def models(self) -> Json:
        return {"models": [self.model(MODEL)]}

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        details = [_DETAILS[failure.kind]] if failure.kind in _DETAILS else []
        if failure.retry_after is not None or failure.kind == "rate_limit":
            seconds = 1 if failure.retry_after is None else failure.retry_after
            details.append(("RetryInfo", {"retryDelay": f"{seconds:.12g}s"}))
        error: Json = {"code": row.status, "message": row.message, "status": row.type}
        if details:
            error["details"] = [
                {"@type": f"type.googleapis.com/google.rpc.{kind}", **rest}
                for kind, rest in details
            ]
        return {"error": error}

    def error_type(self, status: int) -> str:
        return _STATUSES.get(status, "INTERNAL" if status >= 500 else _INVALID)

    def retry_headers(self, seconds: float) -> dict[str, str]:
        return {}  # It is in the body.

    def read_answer(self, body: Json) -> Answer:
        blocked: Any = [{"finishReason": "SAFETY"}] if "promptFeedback" in body else None
        candidate: Json = (body.get("candidates") or blocked or body["candidates"])[0]
        parts = (candidate.get("content") or {}).get("parts") or [{"text": ""}]
        message = parse(Target(""), {"contents": [{"role": "model", "parts": parts}]}).messages[0]
        reasons = {"MAX_TOKENS": "length", "SAFETY": "content_filter"}
        reason = reasons.get(candidate.get("finishReason", ""), usual_finish(message.tool_calls))
        usage = _read_usage(body["usageMetadata"]) if body.get("usageMetadata") else None
        return Answer(message.text, message.reasoning, message.tool_calls, False, reason, usage)

    def assemble(self, events: list[Json]) -> Json:
        parts: list[Json] = []
        body: Json = {}
        first: Json = {}
        for event in events:
            body |= event
            for candidate in event.get("candidates", ()):
                if not candidate.get("index"):
                    first |= candidate
                    parts += (candidate.get("content") or {}).get("parts") or ()
        return {**body, "candidates": [{**first, "content": {"parts": parts}}]}

    def ends_stream(self, data: Json | bytes) -> bool:
        candidates = objects(data.get("candidates")) if isinstance(data, dict) else []
        return any(candidate.get("finishReason") for candidate in candidates)

    def saved_request(self, saved: Json | list[Any]) -> Json | None:
        if isinstance(saved, dict):
            return saved if "contents" in saved else None
        return {"contents": saved} if any("parts" in item for item in objects(saved)) else None


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)


def _get(holder: Json, name: str) -> Any:
    return holder[name] if name in holder else holder.get(_snake(name))


def _listed(value: Any, *path: At) -> list[Json]:
    """A list of objects. The API takes one object where it wants a list of them."""
    items = [value] if type(value) is dict else optional(value, list[Any](), *path)
    return [need(item, dict, *path, at) for at, item in enumerate(items)]


def _model(target: Target) -> str:
    return target.path.rpartition(":")[0].rpartition("/")[2] or MODEL


def _text(content: Any, *path: At) -> str:
    parts = _listed(optional(content, Json(), *path).get("parts"), *path, "parts")
    return "\n".join(text_or_empty(part.get("text")) for part in parts)


class _OpenCalls:
    """The calls of one turn that await a result. Taking one takes as long in any order."""

    def __init__(self) -> None:
        self._open: OrderedDict[int, ToolCall] = OrderedDict()
        self._by_id: dict[str, deque[int]] = defaultdict(deque)
        self._by_name: dict[str, deque[int]] = defaultdict(deque)
        self._added = 0

    def __len__(self) -> int:
        return len(self._open)

    def add(self, call: ToolCall) -> None:
        self._open[self._added] = call
        self._by_id[call.id].append(self._added)
        self._by_name[call.name].append(self._added)
        self._added += 1

    def clear(self) -> None:
        self._open.clear()

    def take(self, call_id: str, name: str) -> ToolCall | None:
        """Gemini pairs by count, so a result takes the call it names or else the next one."""
        for numbers in (self._by_id[call_id], self._by_name[name]):
            while numbers:
                if call := self._open.pop(numbers.popleft(), None):
                    return call
        return self._open.popitem(last=False)[1] if self._open else None


def parse(target: Target, body: Json) -> Conversation:
    body = optional(_get(body, "generateContentRequest"), body, "generateContentRequest")
    conversation = Conversation(_model(target), stream=":stream" in target.path)
    conversation.options = "alt=sse" in target.query.split("&")
    config = optional(_get(body, "generationConfig"), Json(), "generationConfig")
    conversation.choices = between(
        _get(config, "candidateCount"), 1, limits.CHOICES, "candidateCount"
    )
    conversation.demands = _demands(body, config)
    if system := _text(_get(body, "systemInstruction"), "systemInstruction"):
        conversation.messages.append(Message("system", system))
    if body.get("contents") is None:
        raise BadRequest(_NO_CONTENTS)
    contents = _listed(body["contents"], "contents")
    if not contents:
        conversation.refusals.append(Refusal("messages_empty", _NO_CONTENTS))
    waiting = _OpenCalls()
    for at, content in enumerate(contents):
        _read_content(content, at, conversation, waiting)
    conversation.tools = [
        tool
        for at, group in enumerate(_listed(body.get("tools"), "tools"))
        for tool in _tools(group, at)
    ]
    return conversation


def _read_content(content: Json, at: int, conversation: Conversation, waiting: _OpenCalls) -> None:
    role = _ROLES[one_of(content.get("role") or "user", _ROLES, "contents", at, "role")]
    parts = _listed(content.get("parts"), "contents", at, "parts")
    if not parts:
        words = f"* GenerateContentRequest.contents[{at}].parts: contents.parts must not be empty."
        conversation.refusals.append(Refusal("content_empty", words))
    messages = conversation.messages
    # SDKs keep a streamed answer as one content a chunk, so the model's contents join up.
    joins = role == "assistant" and messages and messages[-1].role == role
    message = messages[-1] if joins else Message(role, "", position=(at, 0))
    if role == "assistant" and not joins:
        waiting.clear()
    results = []
    for index, part in enumerate(parts):
        path = ("contents", at, "parts", index)
        result, call = _get(part, "functionResponse"), _get(part, "functionCall")
        message.signature += text_or_empty(_get(part, "thoughtSignature"))
        if result is not None:
            results.append(_result(need(result, dict, *path, "functionResponse"), at, waiting))
        elif call is not None:
            name = need(need(call, dict, *path, "functionCall").get("name"), str, *path, "name")
            made_up_id = f"{name}#{message.position[0]}.{len(waiting)}"
            call_id = text_or_empty(call.get("id")) or made_up_id
            arguments = fastjson.dumps(call.get("args") or {}).decode()
            add_call(message, ToolCall(call_id, name, arguments, (at, index)))
            waiting.add(message.tool_calls[-1])
            conversation.ids.append(call_id)
        elif part.get("text") is not None:
            text = need(part["text"], str, *path, "text")
            if part.get("thought"):
                message.reasoning += text
            else:
                add_text(message, text, "\n" if role == "user" else "")
        elif kind := next((key for key in part if not key.startswith("thought")), None):
            message.attachments = (*message.attachments, attachment(kind, part))
    messages += results
    conversation.ids += [result.tool_call_id or "" for result in results]
    if not joins and (len(results) < len(parts) or not parts):
        messages.append(message)


def _result(result: Json, at: int, waiting: _OpenCalls) -> Message:
    call_id, name = text_or_empty(result.get("id")), text_or_empty(result.get("name"))
    if call := waiting.take(call_id, name):
        call_id = call.id
    response = result.get("response")
    values = list(response.values()) if type(response) is dict else []
    # A text result must be wrapped in an object here; unwrapped, it reads as in other dialects.
    wrapped = len(values) == 1 and type(values[0]) is str
    text = values[0] if wrapped else fastjson.dumps(response).decode()
    return Message("tool", text, tool_call_id=call_id or f"{name}#{at}", position=(at, 0))


def _tools(group: Json, at: int) -> Iterator[Tool]:
    path = ("tools", at, "functionDeclarations")
    for index, declared in enumerate(_listed(_get(group, "functionDeclarations"), *path)):
        schema = declared.get("parameters") or _get(declared, "parametersJsonSchema")
        name = need(declared.get("name"), str, *path, index, "name")
        yield Tool(
            name, text_or_empty(declared.get("description")), schema, index=at, parameters=schema
        )
    yield from (Tool(key, kind="hosted") for key in group if not key.startswith("function"))


def _demands(body: Json, config: Json) -> Demands:
    schema = _get(config, "responseJsonSchema") or _get(config, "responseSchema")
    if _get(config, "responseMimeType") != "application/json":
        schema = None
    elif schema is None:
        schema = {}
    calling = _get(object_or_empty(_get(body, "toolConfig")), "functionCallingConfig")
    calling = object_or_empty(calling)
    allowed = _get(calling, "allowedFunctionNames")
    names = list(map(text_or_empty, allowed)) if type(allowed) is list else []
    mode = text_or_empty(calling.get("mode")).upper()
    if mode in ("ANY", "NONE"):
        return Demands("required" if mode == "ANY" else "none", names, schema=schema)
    return Demands("auto", names, schema=schema)


def _parse_embeddings(target: Target, body: Json) -> Conversation:
    requests = _listed(body.get("requests", body), "requests")
    between(len(requests), 1, limits.EMBEDDING_INPUTS, "requests")
    key = "outputDimensionality"
    sizes = [between(_get(item, key), 3072, limits.EMBEDDING_DIMENSIONS, key) for item in requests]
    texts = [_text(need(item.get("content"), dict, "content"), "content") for item in requests]
    inputs = [Message(EMBEDDING_INPUT, text) for text in texts]
    return Conversation(_model(target), inputs, options=sizes)


def _count_tokens(conversation: Conversation) -> Json:
    return {"totalTokens": conversation.estimate_tokens()}


def _embed_all(conversation: Conversation) -> Json:
    pairs = zip(conversation.messages, conversation.options, strict=True)
    return {"embeddings": ({"values": embed(message.text, size)} for message, size in pairs)}


def _embed_one(conversation: Conversation) -> Json:
    return {"embedding": next(_embed_all(conversation)["embeddings"])}


def _part(answer: Answer, stamp: str, part: Part, text: str, choice: int) -> Json:
    if part.kind == "call":
        call = answer.calls[part.call_index]
        call_id = answer.call_id("call_", stamp, part.call_index, choice)
        args = base.object_arguments(call)
        return {"functionCall": {"id": call_id, "name": call.name, "args": args}}
    if part.kind == "reasoning":
        return {"text": text, "thought": True}
    return {"text": text}


def _body(
    answer: Answer, stamp: str, conversation: Conversation, parts: list[list[Json]], is_last: bool
) -> Json:
    """A whole answer or one chunk. ``parts`` has a list for each candidate."""
    ending = {}
    if is_last:
        refuses = answer.is_refusal and answer.finish_reason == "stop"
        ending["finishReason"] = "SAFETY" if refuses else _FINISH[answer.finish_reason]
    body: Json = {
        "candidates": [
            {"content": {"parts": own, "role": "model"}, **ending, "index": index}
            for index, own in enumerate(parts)
        ]
    }
    if is_last and answer.usage:
        body["usageMetadata"] = _usage(answer.usage)
    return body | {"modelVersion": conversation.model, "responseId": generated_id("", stamp)}


def _usage(usage: Usage) -> Json:
    optional_counts = {
        "cachedContentTokenCount": usage.cached,
        "thoughtsTokenCount": usage.reasoning,
    }
    return {
        "promptTokenCount": usage.prompt,
        "candidatesTokenCount": usage.completion - usage.reasoning,
        "totalTokenCount": usage.prompt + usage.completion,
        **{key: tokens for key, tokens in optional_counts.items() if tokens},
    }


def _read_usage(usage: Json) -> Usage:
    thoughts = usage.get("thoughtsTokenCount", 0)
    return Usage(
        usage.get("promptTokenCount", 0),
        usage.get("candidatesTokenCount", 0) + thoughts,
        usage.get("cachedContentTokenCount", 0),
        thoughts,
    )
