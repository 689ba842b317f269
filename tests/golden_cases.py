"""The scripts and requests whose answers test_golden.py pins. Nothing here imports llmstub."""

import json
from typing import NamedTuple

ERRORS = (
    "auth",
    "permission",
    "model_not_found",
    "context_length",
    "content_filter",
    "too_large",
    "rate_limit",
    "insufficient_quota",
    "server_error",
    "overloaded",
    "bad_gateway",
)
FAULTS = ("reset", "cut", "truncate", "malformed", "empty", "error_in_200")
TEXT_QUIRKS = ("keepalive", "crlf", "split_bytes", "empty_choices", "no_usage")
TOOL_QUIRKS = ("no_tool_index", "whole_tool_calls", "text_after_tools")

TEXT = "Hi Åse"
REPLY = {"reply": TEXT}
TOOL = {"tool": "f", "args": {"path": "å.txt"}}
SCHEMA = {"type": "object"}


class Call(NamedTuple):
    path: str
    body: dict | bytes | None = None
    headers: dict = {}
    method: str = "POST"

    @property
    def data(self):
        if isinstance(self.body, bytes | None):
            return self.body or b""
        return json.dumps(self.body, separators=(",", ":")).encode()


class Case(NamedTuple):
    name: str
    script: dict
    calls: list[Call]


class Chat:
    name = "chat"
    modes = ("plain", "streamed")
    caller = {"authorization": "Bearer secret"}
    two_choices = {"n": 2}
    orphan = {"messages": [{"role": "tool", "tool_call_id": "call_1", "content": "x"}]}
    wrong_shape = {"messages": "hi"}

    def ask(self, mode, text="hi", tools=(), **more):
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        if tools:
            body["tools"] = [{"type": "function", "function": {"name": name}} for name in tools]
        if mode == "streamed":
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return Call("/v1/chat/completions", body | more)

    def side_calls(self):
        embed = {"model": "e", "input": ["a b", "c"], "dimensions": 3}
        return {
            "model list": Call("/v1/models", None, self.caller, "GET"),
            "one model": Call("/v1/models/m", None, self.caller, "GET"),
            "embeddings": Call("/v1/embeddings", embed),
            "embeddings in base64": Call("/v1/embeddings", embed | {"encoding_format": "base64"}),
            "a stream that asks for no usage": self.ask("plain", stream=True),
            "the model in the path": Call(
                "/openai/deployments/d/chat/completions?api-version=1",
                {"messages": [{"role": "user", "content": "hi"}]},
            ),
        }


class Responses:
    name = "responses"
    modes = ("plain", "streamed")
    caller = {"authorization": "Bearer secret"}
    two_choices = None
    orphan = {"input": [{"type": "function_call_output", "call_id": "call_1", "output": "x"}]}
    wrong_shape = {"input": 1}

    def ask(self, mode, text="hi", tools=(), **more):
        body = {"model": "m", "input": text}
        if tools:
            body["tools"] = [{"type": "function", "name": name} for name in tools]
        if mode == "streamed":
            body["stream"] = True
        return Call("/v1/responses", body | more)

    def side_calls(self):
        return {
            "token count": Call("/v1/responses/input_tokens", self.ask("plain").body),
            "not stored": self.ask("plain", store=False),
            "an unknown previous response": self.ask("plain", previous_response_id="resp_1"),
        }


class Messages:
    name = "messages"
    modes = ("plain", "streamed")
    caller = {"x-api-key": "secret", "anthropic-version": "2023-06-01"}
    two_choices = None
    orphan = {
        "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1"}]}]
    }
    wrong_shape = {"messages": "hi"}

    def ask(self, mode, text="hi", tools=(), **more):
        body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
        if tools:
            body["tools"] = [{"name": name, "input_schema": SCHEMA} for name in tools]
        if mode == "streamed":
            body["stream"] = True
        return Call("/v1/messages", body | more)

    def side_calls(self):
        return {
            "model list": Call("/v1/models", None, self.caller, "GET"),
            "one model": Call("/v1/models/m", None, self.caller, "GET"),
            "token count": Call("/v1/messages/count_tokens", self.ask("plain").body),
        }


class Gemini:
    name = "gemini"
    modes = ("plain", "streamed", "array")
    caller = {"x-goog-api-key": "secret"}
    two_choices = {"generationConfig": {"candidateCount": 2}}
    orphan = {
        "contents": [
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]}
        ]
    }
    wrong_shape = {"contents": 1}
    _METHODS = {
        "plain": "generateContent",
        "streamed": "streamGenerateContent?alt=sse",
        "array": "streamGenerateContent",
    }

    def ask(self, mode, text="hi", tools=(), **more):
        body = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
        if tools:
            body["tools"] = [{"functionDeclarations": [{"name": name} for name in tools]}]
        return Call(f"/v1beta/models/m:{self._METHODS[mode]}", body | more)

    def side_calls(self):
        embed = {"content": {"parts": [{"text": "a b"}]}, "outputDimensionality": 3}
        return {
            "model list": Call("/v1beta/models", None, self.caller, "GET"),
            "one model": Call("/v1beta/models/m", None, self.caller, "GET"),
            "token count": Call("/v1beta/models/m:countTokens", self.ask("plain").body),
            "embedding": Call("/v1beta/models/e:embedContent?key=secret", embed),
            "embeddings": Call("/v1beta/models/e:batchEmbedContents", {"requests": [embed] * 2}),
        }


class Interactions:
    name = "interactions"

    def ask(self, mode, tools=()):
        return Responses().ask(mode, tools=tools)._replace(path="/v1beta/interactions")


class Converse:
    name = "converse"

    def ask(self, mode, tools=()):
        body = {"messages": [{"role": "user", "content": [{"text": "hi"}]}]}
        if tools:
            specs = [{"name": name, "inputSchema": {"json": SCHEMA}} for name in tools]
            body["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
        return Call("/model/m/converse-stream" if mode == "streamed" else "/model/m/converse", body)


class ClaudeOnBedrock:
    name = "claude-on-bedrock"

    def ask(self, mode, tools=()):
        body = Messages().ask("plain", tools=tools, anthropic_version="bedrock-2023-05-31").body
        del body["model"]
        method = "invoke-with-response-stream" if mode == "streamed" else "invoke"
        return Call(f"/model/m/{method}", body)


class ClaudeOnVertex:
    name = "claude-on-vertex"

    def ask(self, mode, tools=()):
        body = Messages().ask(mode, tools=tools, anthropic_version="vertex-2023-10-16").body
        del body["model"]
        method = "streamRawPredict" if mode == "streamed" else "rawPredict"
        return Call(f"/v1/projects/p/locations/l/publishers/anthropic/models/m:{method}", body)


class Ollama:
    name = "ollama"

    def ask(self, mode, tools=()):
        body = Chat().ask("plain", tools=tools, stream=mode == "streamed").body
        return Call("/api/chat", body)


class Completions:
    name = "completions"

    def ask(self, mode, tools=()):
        """It has no way to offer a tool."""
        body = {"model": "m", "prompt": "hi"}
        if mode == "streamed":
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return Call("/v1/completions", body)


# The first four play every case, which covers what all dialects share. The rest play a few steps.
IN_FULL = (Chat(), Responses(), Messages(), Gemini())
DIALECTS = (*IN_FULL, Converse(), ClaudeOnBedrock(), ClaudeOnVertex(), Ollama(), Completions())
DIALECTS += (Interactions(),)
FEW_STEPS = {
    "plain": ("reply", "reasoning, text and a tool", "error auth"),
    "streamed": ("reply", "reasoning, text and a tool", "error auth", "error after a piece"),
}

# Each of these is played once, to a request that offers the tool `f` if the step calls it.
STEPS = {
    "reply": REPLY,
    "empty reply": {"reply": ""},
    "reasoning, text and a tool": {"reasoning": "Hm.", "reply": "So.", **TOOL},
    "parallel calls, one with a scripted id": {"tools": [{"tool": "f"}, {"tool": "f", "id": "c7"}]},
    "broken arguments": {"tool": "f", "args": '{"a'},
    "finish, not offered": {"finish": TEXT},
    "refusal": {"refusal": "No."},
    "json": {"json": {"a": [1, None]}},
    "chunks": {"chunks": ["H", "i Åse"]},
    "finish_reason length": {**REPLY, "finish_reason": "length"},
    "finish_reason content_filter": {**REPLY, "finish_reason": "content_filter"},
    "usage as a pair": {**REPLY, "usage": [3, 4]},
    "usage in detail": {
        **REPLY,
        "usage": {"prompt": 9, "completion": 7, "cached": 2, "reasoning": 3},
    },
    "usage estimated": {**REPLY, "usage": "estimate"},
    "headers": {**REPLY, "headers": {"X-B": "b", "x-a": 1}},
    "hang alone": "hang:0.001",
    "hang after a piece": {**REPLY, "hang": 0.001, "after": 1},
    "tps": {**REPLY, "tps": 1000},
    **{f"error {kind}": f"error:{kind}" for kind in ERRORS},
    "retry_after": {"error": "rate_limit", "retry_after": 1.5},
    "error after a piece": {**REPLY, "error": "overloaded", "after": 1},
    "error before any piece": {**REPLY, "error": "rate_limit", "after": 0},
    "status": "status:418",
    "status 204": "status:204",
    "status with JSON": 'status:429:{"a":1}',
    "status with text": {"status": 503, "body": "<p>Down</p>", "headers": {"x-a": "b"}},
    **{f"fault {kind}": {**REPLY, "fault": kind} for kind in FAULTS},
    "fault reset after a piece": {**REPLY, "fault": "reset", "after": 1},
    "fault cut after too many pieces": {**REPLY, "fault": "cut", "after": 9},
    **{f"quirk {kind}": {**REPLY, "quirks": [kind]} for kind in TEXT_QUIRKS},
    **{
        f"quirk {kind}": {"reasoning": "Hm.", "reply": "So.", **TOOL, "quirks": [kind]}
        for kind in TOOL_QUIRKS
    },
}


def cases(dialect):
    return _every_case(dialect) if dialect in IN_FULL else _few_cases(dialect)


def _few_cases(dialect):
    for mode, names in FEW_STEPS.items():
        for name in names:
            yield _step_case(dialect, mode, name)._replace(name=f"{mode}: {name}")


def _every_case(dialect):
    """The cases that are played in every mode, and then those that are played once."""
    for mode in dialect.modes:
        for case in _answers(dialect, mode):
            yield case._replace(name=f"{mode}: {case.name}")
    yield from _decisions(dialect)
    for name, call in dialect.side_calls().items():
        yield Case(name, {"steps": [REPLY]}, [call])


def _step_case(dialect, mode, name):
    step = STEPS[name]
    tools = ["f"] if isinstance(step, dict) and step.keys() & {"tool", "tools"} else []
    return Case(name, {"steps": [step]}, [dialect.ask(mode, tools=tools)])


def _answers(dialect, mode):
    for name in STEPS:
        yield _step_case(dialect, mode, name)
    yield Case("finish, offered", {"steps": ["finish"]}, [dialect.ask(mode, tools=["finish"])])
    if dialect.two_choices:
        call = dialect.ask(mode, tools=["f"], **dialect.two_choices)
        yield Case("two choices", {"steps": [{"reply": "So.", "tool": "f"}]}, [call])
    orphan = dialect.ask(mode, **dialect.orphan)
    yield Case("strict refusal", {"steps": [REPLY], "strict": True}, [orphan])


def _decisions(dialect):
    """Which step a call gets, and what is refused, does not depend on the mode."""
    hi, orphan = dialect.ask("plain"), dialect.ask("plain", **dialect.orphan)
    script = {"steps": [REPLY]}
    capture = {"reply": "${id}", "capture": {"id": r"id=(\w+)"}}
    expecting = {**REPLY, "expect": {"contains": "high"}}
    once = {"when": {"contains": "hi"}, "times": 1, "status": 204}
    waived = {"strict": True, "allow": ["tool_result_orphaned"]}
    yield Case("capture", {"steps": [capture]}, [dialect.ask("plain", "id=a id=b"), hi])
    yield Case("rule with times", script | {"rules": [once]}, [hi] * 2)
    yield Case("rule with chance", script | {"rules": [{"chance": 0.5, "status": 204}]}, [hi] * 4)
    yield Case("repeat, then fail", {"steps": [{**REPLY, "repeat": 2}], "then": "fail"}, [hi] * 3)
    yield Case("seed", script | {"seed": 7}, [hi])
    yield Case("context window", script | {"context_window": 1}, [dialect.ask("plain", "hi " * 4)])
    yield Case("failed expect", {"steps": [expecting]}, [hi])
    yield Case("waived expect", {"steps": [expecting], "allow": ["expect_failed"]}, [hi])
    yield Case("provider rule as a warning", script | {"strict": False}, [orphan])
    yield Case("provider rule waived", script | waived, [orphan])
    yield Case("tool not offered", {"steps": ["tool:f"]}, [hi])
    yield Case("credentials", script, [hi._replace(headers=dialect.caller)])
    yield Case("body not JSON", script, [hi._replace(body=b'{"a": }')])
    yield Case("body not UTF-8", script, [hi._replace(body=b"\xff")])
    yield Case("body of the wrong shape", script, [dialect.ask("plain", **dialect.wrong_shape)])
    yield Case("unknown route", script, [Call("/v1/nothing", {}, dialect.caller)])
    yield Case("unknown GET route", script, [Call("/v1/nothing", None, dialect.caller, "GET")])
    yield Case("unknown stub", script, [hi._replace(path=f"/stubs/nobody{hi.path}")])
