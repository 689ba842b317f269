"""What Gemini and Ollama take, by their SDKs' models and by a real Ollama 0.24."""

import json
from importlib.metadata import version
from urllib.request import urlopen

import pytest
from cloud_and_ollama_sdks import CLIENTS
from google.genai import types
from helpers import codes, send, user
from ollama import _types as ollama
from request_models import Shape, gaps, of_annotation

GEMINI = "/v1beta/models/m:generateContent"
CONTENTS = {"contents": [{"parts": [{"text": "a"}]}]}
THOUGHT = {"reasoning": "Hm.", "reply": "one two"}


def needs(package, least):
    installed = tuple(map(int, version(package).split(".")[:2]))
    return pytest.mark.skipif(installed < least, reason=f"The model is that of {package} {least}.")


@needs("google-genai", (3, 12))
def test_gemini_makes_the_demands_of_its_sdk():
    # The SDK has no model of the body. It moves these out of its `config` before it sends that.
    members = {
        "contents": list[types.Content],
        "systemInstruction": types.Content,
        "generationConfig": types.GenerationConfig,
        "tools": list[types.Tool],
        "toolConfig": types.ToolConfig,
        "safetySettings": list[types.SafetySetting],
        "cachedContent": str,
        "labels": dict[str, str],
    }
    shape = Shape("object", {key: of_annotation(hint) for key, hint in members.items()})
    # The SDK leaves out that the server demands these.
    for model in (types.FunctionDeclaration, types.FunctionCall):
        of_annotation(model).required.add("name")
    exempt = {
        **dict.fromkeys(
            (
                "contents type",
                "*.parts type",
                "tools type",
                "*.mcpServers type",
                "safetySettings type",
                "*.responseFormat type",
            ),
            "The API takes one object where it wants a list.",
        ),
        **dict.fromkeys(
            (
                "*.executableCode.*",
                "*.codeExecutionResult.*",
                "*.toolCall.*",
                "*.toolResponse.*",
                "*.audioTranscription.*",
                "*.partialArgs*",
            ),
            "Only the provider produces it.",
        ),
        "tools[].[!f]*.*": "It sets up a tool that only the provider runs.",
        "tools[].fileSearch.*": "It sets up a tool that only the provider runs.",
        "tools[].mcpServers[]*": "It sets up a tool that only the provider runs.",
        **dict.fromkeys(
            (
                "*.speechConfig.*",
                "*.translationConfig.*",
                "*.audioTranscriptionConfig.*",
                "*.responseFormat[].[aiv]*.*",
            ),
            "It is for speech, images or video, which llmstub does not send.",
        ),
    }
    assert gaps(shape, GEMINI, CONTENTS, exempt) == []


@needs("ollama", (0, 6))
@pytest.mark.parametrize(
    ("model", "path", "body", "lax"),
    [
        (
            ollama.ChatRequest,
            "/api/chat",
            {"messages": [user("a")]},
            ["messages[].* required", "*.parameters.type enum"],
        ),
        (ollama.GenerateRequest, "/api/generate", {"prompt": "a"}, []),
        (ollama.EmbedRequest, "/api/embed", {"input": "a"}, ["input required"]),
    ],
)
def test_ollama_makes_the_demands_of_its_sdk(model, path, body, lax):
    retired = "embedding_only f16_kv logits_all low_vram mirostat* numa penalize_newline tfs_z"
    retired += " use_mlock vocab_only"
    exempt = {f"options.{name} type": "The server no longer has it." for name in retired.split()}
    exempt |= dict.fromkeys(lax, "The SDK is stricter than the server.")
    assert gaps(of_annotation(model), path, {"model": "m", **body}, exempt) == []


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"images": ["data:image/png;base64,AAAA"]}, "illegal base64 data at input byte 4"),
        ({"images": ["AAAAAAA"]}, "illegal base64 data at input byte 4"),
        (
            {"Content": [{}]},
            "array into Go struct field ChatRequest.messages.content of type string",
        ),
        ({"tool_calls": [{"function": {"arguments": "{}"}}]}, "Value looks like object, but"),
    ],
)
def test_a_history_that_ollama_cannot_decode_is_refused_in_its_words(shared, message, words):
    shared.load("reply:a", strict=False)
    refused = send(f"{shared.url}/api/chat", {"model": "m", "messages": [message]})
    assert (refused.status, words in refused.json["error"]) == (400, True)


def test_ollama_takes_keys_in_any_case_and_a_message_with_no_role(llmstub):
    llmstub.load("tool:f", strict=True)
    call = {"Function": {"Name": "f", "Arguments": {"Key": 1}}}
    messages = [{"Content": "hi"}, {"Role": "Assistant", "Tool_Calls": [call]}]
    body = {"Model": "m", "Messages": messages, "Tools": [{"Function": {"Name": "f"}}]}
    assert send(f"{llmstub.url}/api/chat", body | {"Stream": False}).json["done"]
    asked, answered = llmstub.requests[0].messages
    assert (asked.role, asked.text, answered.tool_calls[0].args) == ("user", "hi", {"Key": 1})


def test_ollama_says_that_it_runs(llmstub):
    with urlopen(llmstub.url) as answer:
        assert answer.read() == b"Ollama is running"


@pytest.mark.parametrize("stream", [False, True])
def test_ollama_generates_from_a_prompt_and_goes_on_from_its_context(llmstub, stream):
    llmstub.load(THOUGHT, "reply:second", strict=True)
    with CLIENTS["ollama"](llmstub.url) as sdk:
        assert sdk.client.generate("m").done_reason == "load"
        assert sdk.client.generate("m", keep_alive=0).done_reason == "unload"
        answer = sdk.client.generate("m", "hi", system="Be brief.", stream=stream)
        lines = list(answer) if stream else [answer]
        assert "".join(line.response for line in lines) == "one two"
        assert "".join(line.thinking or "" for line in lines) == "Hm."
        second = sdk.client.generate("m", "more", context=lines[-1].context)
        assert (second.response, len(second.context)) == ("second", 2)
    first = llmstub.requests[-2]
    assert [message.text for message in first.messages] == ["Be brief.", "hi"]


@pytest.mark.parametrize(
    ("step", "path", "body", "absent"),
    [
        (THOUGHT, "/api/chat", {"messages": [user("a")], "think": False}, "Hm"),
        (THOUGHT, "/api/chat", {"messages": [user("a")], "logprobs": True}, "logprob"),
        ("tool:search", "/api/generate", {"prompt": "a"}, "search"),
        (THOUGHT, GEMINI, CONTENTS | {"generationConfig": {"responseLogprobs": True}}, "logprob"),
        (
            THOUGHT,
            GEMINI,
            CONTENTS | {"generationConfig": {"responseModalities": "AUDIO"}},
            "audio",
        ),
    ],
)
def test_what_is_not_sent_is_told(shared, step, path, body, absent):
    shared.load(step, allow=["tool_not_offered"])
    whole = {"model": "m", "stream": False} if "api" in path else {}
    answer = send(shared.url + path, body | whole)
    assert (answer.status, absent in json.dumps(answer.json)) == (200, False)
    assert codes(shared.requests[-1].warnings) == ["step_not_applicable"]
