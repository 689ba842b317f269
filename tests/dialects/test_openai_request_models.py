"""Whatever the openai SDK's request types demand, llmstub demands too."""

import pytest
from helpers import CHAT, chat_body
from request_models import gaps, of_annotation

openai = pytest.importorskip("openai", minversion="3.76")

STRICTER = "The types are stricter than the server, or there is no telling."
PRODUCED = "The provider produces it, and an agent only sends it back."
OWN_ITEMS = (
    *("clock_call*", "code_interpreter_call", "computer_call", "current_time_reminder"),
    *("file_search_call", "image_generation_call", "mcp_approval_request", "mcp_call"),
    *("mcp_list_tools", "program*", "reasoning_deadline", "video_*", "web_search_call"),
)


def test_chat():
    model = openai.types.chat.completion_create_params.CompletionCreateParamsBase
    exempt = {"messages[]<function>.* required": STRICTER}
    assert gaps(of_annotation(model), CHAT, chat_body(), exempt) == []


def test_completions():
    model = openai.types.completion_create_params.CompletionCreateParamsBase
    assert gaps(of_annotation(model), "/v1/completions", {"model": "m", "prompt": "a"}, {}) == []


def test_responses():
    types = openai.types.responses
    # A result needs either that or a name, which its type cannot say.
    of_annotation(types.response_input_param.FunctionCallOutput).required.add("call_id")
    exempt = {
        "input* required": STRICTER,
        "tools* required": STRICTER,
        "prompt.variables*.detail required": STRICTER,
        "input[].type enum": "An unknown kind of item stays accepted.",
        **{f"input[]<{kind}>.*": PRODUCED for kind in OWN_ITEMS},
        "input[]<*shell_call>.action.*": PRODUCED,
        "input[]<apply_patch_call>.operation<*": PRODUCED,
        "input[]<message>.content[]<output_text>.*[]*": PRODUCED,
    }
    model = of_annotation(types.response_create_params.ResponseCreateParamsBase)
    assert gaps(model, "/v1/responses", {"model": "m", "input": "a"}, exempt) == []
