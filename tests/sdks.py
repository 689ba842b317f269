"""The official SDKs behind one interface, so that a test can be run against each."""

import json
from contextlib import AbstractContextManager
from typing import NamedTuple

import pytest
from helpers import send

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
LOOP = [
    {"reasoning": "One city first.", "tool": "weather", "args": {"city": "Oslo"}},
    {"tools": [{"tool": "weather", "args": {"city": city}} for city in ("Lima", "Åre")]},
    "reply:All sunny. ☀️",
]


class Said(NamedTuple):
    text: str
    reasoning: str
    calls: list
    ending: str
    usage: tuple | None


class Sdk(AbstractContextManager):
    """Keeps a history as that SDK's users do. ``seen`` is the text that has streamed in."""

    def __init__(self, url, retries=0, timeout=30):
        self.client = self.connect(url, retries, timeout)
        self.history, self.open_calls, self.seen = [], [], ""
        self.say("hello")

    def __exit__(self, *exception):
        self.client.close()

    def say(self, text):
        self.history.append({"role": "user", "content": text})

    def loop(self, stream):
        """Answer each tool call until the model stops making them."""
        said = [self.ask(stream)]
        while said[-1].calls:
            self.answer("sunny")
            said.append(self.ask(stream))
        return said


class Chat(Sdk):
    def connect(self, url, retries, timeout):
        import openai

        return openai.OpenAI(
            base_url=f"{url}/v1", api_key="k", max_retries=retries, timeout=timeout
        )

    def ask(self, stream):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        request = {"model": "m", "messages": self.history, "tools": tools}
        if stream:
            usage = {"include_usage": True}
            with self.client.chat.completions.stream(**request, stream_options=usage) as events:
                for event in events:
                    self.seen += event.delta if event.type == "content.delta" else ""
                done = events.get_final_completion()
        else:
            done = self.client.chat.completions.create(**request)
        message = done.choices[0].message
        self.history.append(message.to_dict())
        self.open_calls = message.tool_calls or []
        return Said(
            message.content or message.refusal or "",
            getattr(message, "reasoning_content", ""),
            [(c.function.name, json.loads(c.function.arguments)) for c in self.open_calls],
            done.choices[0].finish_reason,
            done.usage and (done.usage.prompt_tokens, done.usage.completion_tokens),
        )

    def answer(self, text):
        self.history += [
            {"role": "tool", "tool_call_id": call.id, "content": text} for call in self.open_calls
        ]

    def drain(self):
        for chunk in self.client.chat.completions.create(
            model="m", messages=self.history, stream=True
        ):
            self.seen += "".join(choice.delta.content or "" for choice in chunk.choices)


class Responses(Chat):
    def ask(self, stream):
        tools = [
            {
                "type": "function",
                "name": "weather",
                "parameters": SCHEMA,
                "strict": False,
            }
        ]
        request = {"model": "m", "input": self.history, "tools": tools}
        if stream:
            with self.client.responses.stream(**request) as events:
                for event in events:
                    self.seen += event.delta if event.type == "response.output_text.delta" else ""
                done = events.get_final_response()
        else:
            done = self.client.responses.create(**request)
        self.history += [item.to_dict(warnings=False) for item in done.output]
        self.open_calls = [item for item in done.output if item.type == "function_call"]
        thoughts = (
            p.text for item in done.output if item.type == "reasoning" for p in item.summary
        )
        return Said(
            done.output_text,
            "".join(thoughts),
            [(call.name, json.loads(call.arguments)) for call in self.open_calls],
            done.status,
            done.usage and (done.usage.input_tokens, done.usage.output_tokens),
        )

    def answer(self, text):
        self.history += [
            {"type": "function_call_output", "call_id": call.call_id, "output": text}
            for call in self.open_calls
        ]

    def drain(self):
        for event in self.client.responses.create(model="m", input=self.history, stream=True):
            self.seen += event.delta if event.type == "response.output_text.delta" else ""


class Anthropic(Sdk):
    def connect(self, url, retries, timeout):
        import anthropic

        return anthropic.Anthropic(base_url=url, api_key="k", max_retries=retries, timeout=timeout)

    def ask(self, stream):
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        request = {
            "model": "m",
            "max_tokens": 99,
            "messages": self.history,
            "tools": tools,
        }
        if stream:
            with self.client.messages.stream(**request) as events:
                for text in events.text_stream:
                    self.seen += text
                done = events.get_final_message()
        else:
            done = self.client.messages.create(**request)
        self.history.append({"role": "assistant", "content": done.content})
        self.open_calls = [block for block in done.content if block.type == "tool_use"]
        return Said(
            "".join(block.text for block in done.content if block.type == "text"),
            "".join(block.thinking for block in done.content if block.type == "thinking"),
            [(call.name, call.input) for call in self.open_calls],
            done.stop_reason,
            done.usage and (done.usage.input_tokens, done.usage.output_tokens),
        )

    def answer(self, text):
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": text} for c in self.open_calls
        ]
        self.history.append({"role": "user", "content": results})

    def drain(self):
        request = {
            "model": "m",
            "max_tokens": 99,
            "messages": self.history,
            "stream": True,
        }
        for event in self.client.messages.create(**request):
            self.seen += getattr(getattr(event, "delta", None), "text", "")


class Gemini(Sdk):
    def connect(self, url, retries, timeout):
        from google import genai

        retry = {
            "attempts": retries + 1,
            "initial_delay": 0.01,
            "max_delay": 0.02,
            "jitter": 0.01,
        }
        options = {
            "base_url": url,
            "retry_options": retry,
            "timeout": int(timeout * 1000),
        }
        return genai.Client(api_key="k", http_options=options)

    def say(self, text):
        self.history.append({"role": "user", "parts": [{"text": text}]})

    def ask(self, stream):
        tools = [{"function_declarations": [{"name": "weather", "parameters_json_schema": SCHEMA}]}]
        request = {"model": "m", "contents": self.history, "config": {"tools": tools}}
        models, chunks = self.client.models, []
        for chunk in (
            models.generate_content_stream(**request)
            if stream
            else [models.generate_content(**request)]
        ):
            chunks.append(chunk)
            self.seen += "".join(
                p.text or "" for p in chunk.parts or () if stream and not p.thought
            )
        self.history += [chunk.candidates[0].content for chunk in chunks]
        parts = [part for chunk in chunks for part in chunk.parts]
        self.open_calls = [part.function_call for part in parts if part.function_call]
        usage = chunks[-1].usage_metadata
        return Said(
            "".join(part.text or "" for part in parts if not part.thought),
            "".join(part.text for part in parts if part.thought),
            [(call.name, call.args) for call in self.open_calls],
            chunks[-1].candidates[0].finish_reason,
            usage and (usage.prompt_token_count, usage.candidates_token_count),
        )

    def answer(self, text):
        results = (
            {"id": c.id, "name": c.name, "response": {"result": text}} for c in self.open_calls
        )
        self.history.append({"role": "user", "parts": [{"function_response": r} for r in results]})

    def drain(self):
        for chunk in self.client.models.generate_content_stream(model="m", contents=self.history):
            self.seen += chunk.text or ""


class APIError(Exception):
    """For the error event that google-genai hands over like any other."""


class Interactions(Gemini):
    """It sends its whole history, or with ``chains`` only what the last interaction lacks."""

    model, chains, previous = "m", False, None

    def connect(self, url, retries, timeout):
        pytest.importorskip("google.genai", "3.12")
        return super().connect(url, retries, timeout)

    def say(self, text):
        self.history.append({"type": "user_input", "content": [{"type": "text", "text": text}]})

    def ask(self, stream):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
        request = {"model": self.model, "input": self.history, "tools": tools, "stream": stream}
        if self.previous:
            request["previous_interaction_id"] = self.previous
        answer = self.client.interactions.create(**request)
        done = self.assembled(answer) if stream else answer.model_dump(exclude_none=True)
        steps, usage = done.get("steps", []), done.get("usage")
        self.history = [] if self.chains else self.history + steps
        self.previous = done["id"] if self.chains else None
        self.open_calls = [step for step in steps if step["type"] == "function_call"]
        return Said(
            "".join(each["text"] for step in steps for each in step.get("content", ())),
            "".join(each["text"] for step in steps for each in step.get("summary", ())),
            [(call["name"], call["arguments"]) for call in self.open_calls],
            done["status"],
            usage and (usage["total_input_tokens"], usage["total_output_tokens"]),
        )

    def assembled(self, events):
        steps, done, arguments = [], {}, ""
        for event in events:
            # The SDK hands over an event that is not JSON as its text.
            event = json.loads(event) if type(event) is str else event.model_dump(exclude_none=True)
            delta = event.get("delta", {})
            if event["event_type"] == "error":
                raise APIError(event["error"])
            if event["event_type"] == "step.start":
                steps.append(event["step"])
            elif event["event_type"] == "step.stop" and arguments:
                steps[-1]["arguments"], arguments = json.loads(arguments), ""
            elif "text" in delta:
                steps[-1].setdefault("content", []).append(delta)
                self.seen += delta["text"]
            elif "content" in delta:
                steps[-1].setdefault("summary", []).append(delta["content"])
            elif "signature" in delta:
                steps[-1]["signature"] = delta["signature"]
            arguments += delta.get("arguments", "")
            done = event.get("interaction", done)
        return done | {"steps": steps}

    def answer(self, text):
        self.history += [
            {"type": "function_result", "call_id": call["id"], "name": call["name"], "result": text}
            for call in self.open_calls
        ]

    def drain(self):
        self.assembled(self.client.interactions.create(model="m", input=self.history, stream=True))


SDKS = {
    "chat": Chat,
    "responses": Responses,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "interactions": Interactions,
}
each_dialect = pytest.mark.parametrize("dialect", SDKS)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def simplest(dialect, stream=False, text="hi"):
    """The path and body of the simplest call."""
    messages = [{"role": "user", "content": text}]
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return {
        "chat": (
            "/v1/chat/completions",
            {"model": "m", "messages": messages, "stream": stream}
            | ({"stream_options": {"include_usage": True}} if stream else {}),
        ),
        "responses": ("/v1/responses", {"model": "m", "input": text, "stream": stream}),
        "anthropic": (
            "/v1/messages",
            {"model": "m", "max_tokens": 9, "messages": messages, "stream": stream},
        ),
        "gemini": (
            f"/v1beta/models/m:{method}",
            {"contents": [{"parts": [{"text": text}]}]},
        ),
        "interactions": ("/v1beta/interactions", {"model": "m", "input": text, "stream": stream}),
    }[dialect]


def call(to, dialect, stream=False, text="hi"):

    path, body = simplest(dialect, stream, text)
    return send(getattr(to, "url", to) + path, body)
