"""The clients of Bedrock, Vertex AI and Ollama, behind the interface of sdks.py.

`fetch` returns a plain answer's content as the client gives it, and `drain` reads a stream's events
with no helper, so that whatever they raise is the client's own doing.
"""

import json
from contextlib import closing

import pytest
from sdks import SCHEMA, SDKS, Anthropic, Said, Sdk

# With these given, no client looks for credentials or a region anywhere else.
REGION, ACCESS_KEY, SECRET_KEY = "us-east-1", "AKIDEXAMPLE", "not-a-secret"
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


class Converse(Sdk):
    def connect(self, url, retries, timeout):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "bedrock-runtime",
            endpoint_url=url,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(retries={"total_max_attempts": retries + 1}, read_timeout=timeout),
        )

    def say(self, text):
        self.history.append({"role": "user", "content": [{"text": text}]})

    def ask(self, stream):
        tools = [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]
        request = {"modelId": CLAUDE, "messages": self.history, "toolConfig": {"tools": tools}}
        if stream:
            with closing(self.client.converse_stream(**request)["stream"]) as events:
                done = self._gather(events)
        else:
            done = self.client.converse(**request)
        self.history.append(done["output"]["message"])
        blocks = self.history[-1]["content"]
        self.open_calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        thoughts = (b["reasoningContent"] for b in blocks if "reasoningContent" in b)
        return Said(
            "".join(block.get("text", "") for block in blocks),
            "".join(thought["reasoningText"]["text"] for thought in thoughts),
            [(call["name"], call["input"]) for call in self.open_calls],
            done["stopReason"],
            (done["usage"]["inputTokens"], done["usage"]["outputTokens"]),
        )

    def _gather(self, events):
        """boto3 has no helper that puts a stream together."""
        done, blocks = {}, {}
        for event in events:
            ((name, payload),) = event.items()
            if "contentBlockIndex" not in payload:
                done |= payload
                continue
            block = blocks.setdefault(payload["contentBlockIndex"], payload.get("start", {}))
            delta = payload.get("delta", {})
            if "text" in delta:
                self.seen += delta["text"]
                _append(block, delta)
            elif "toolUse" in delta:
                _append(block["toolUse"], delta["toolUse"])
            elif "reasoningContent" in delta:
                thought = block.setdefault("reasoningContent", {"reasoningText": {}})
                _append(thought["reasoningText"], delta["reasoningContent"])
            elif name == "contentBlockStop" and "toolUse" in block:
                block["toolUse"]["input"] = json.loads(block["toolUse"]["input"] or "{}")
        return done | {"output": {"message": {"role": done["role"], "content": [*blocks.values()]}}}

    def answer(self, text):
        results = [
            {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": text}]}}
            for call in self.open_calls
        ]
        self.history.append({"role": "user", "content": results})

    def fetch(self):
        return self.client.converse(modelId=CLAUDE, messages=self.history).get("output")

    def drain(self):
        response = self.client.converse_stream(modelId=CLAUDE, messages=self.history)
        with closing(response["stream"]) as events:
            for event in events:
                self.seen += event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")
                if not any(event.values()):
                    self.seen += "<empty event>"


def _append(held, pieces):
    for key, piece in pieces.items():
        held[key] = held.get(key, "") + piece


class ClaudeOnCloud(Anthropic):
    def fetch(self):
        return self.client.messages.create(model="m", max_tokens=99, messages=self.history).content


class ClaudeOnBedrock(ClaudeOnCloud):
    def connect(self, url, retries, timeout):
        import anthropic

        return anthropic.AnthropicBedrock(
            base_url=url,
            aws_region=REGION,
            aws_access_key=ACCESS_KEY,
            aws_secret_key=SECRET_KEY,
            max_retries=retries,
            timeout=timeout,
        )


class ClaudeOnVertex(ClaudeOnCloud):
    def connect(self, url, retries, timeout):
        import anthropic

        return anthropic.AnthropicVertex(
            base_url=f"{url}/v1",
            region="us-east5",
            project_id="p",
            access_token="t",
            max_retries=retries,
            timeout=timeout,
        )


class Ollama(Sdk):
    def connect(self, url, retries, timeout):
        import ollama

        return ollama.Client(url, timeout=timeout)

    def ask(self, stream):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        got, lines = self.client.chat("m", self.history, tools=tools, stream=stream), []
        for line in got if stream else [got]:
            lines.append(line)
            self.seen += line.message.content if stream else ""
        text = "".join(line.message.content for line in lines)
        thinking = "".join(line.message.thinking or "" for line in lines)
        self.open_calls = [call for line in lines for call in line.message.tool_calls or ()]
        calls = [call.model_dump() for call in self.open_calls]
        self.history.append(
            {"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls}
        )
        return Said(
            text,
            thinking,
            [(call.function.name, call.function.arguments) for call in self.open_calls],
            lines[-1].done_reason,
            (lines[-1].prompt_eval_count, lines[-1].eval_count),
        )

    def answer(self, text):
        self.history += [
            {"role": "tool", "tool_name": call.function.name, "content": text}
            for call in self.open_calls
        ]

    def fetch(self):
        return self.client.chat("m", self.history).message

    def drain(self):
        for line in self.client.chat("m", self.history, stream=True):
            self.seen += line.message.content


CLIENTS = {
    "converse": Converse,
    "claude on bedrock": ClaudeOnBedrock,
    "claude on vertex": ClaudeOnVertex,
    "ollama": Ollama,
}
each_client = pytest.mark.parametrize("client", CLIENTS)

ALL_SDKS = SDKS | CLIENTS
each_sdk = pytest.mark.parametrize("dialect", ALL_SDKS)
