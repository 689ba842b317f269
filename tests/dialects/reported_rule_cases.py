"""As rule_cases.py, for rules that a sample of public reports showed to be lacking."""

from cloud_and_completions_rule_cases import ASKED, CLAUDE, offering, results, uses
from helpers import assistant, chat_body, user
from rule_cases import (
    CLOSED,
    HI,
    claude,
    function_call,
    gemini_part,
    items,
    output,
    use,
    used,
)

SCHEMA = {"name": "a", "schema": CLOSED}
SONNET = "claude-sonnet-4-5"


def asking(kind, model):
    form = {"type": kind, "json_schema": SCHEMA} if kind == "json_schema" else {"type": kind}
    return chat_body(user("JSON"), model=model, response_format=form)


def formatted(model):
    return items(model=model, text={"format": {"type": "json_schema", **SCHEMA}})


def called(**keys):
    return items(function_call("a", **keys), output("a"), model="gpt-5")


DISPUTED = [
    claude(HI, use("a"), assistant("b"), used("a"), model=SONNET),
    offering(ASKED, uses("a"), assistant([{"text": "b"}]), results("a")) | {"model": CLAUDE},
]

# fmt: off
RULES = {
    "chat": [
        # idootop/mi-gpt#142, openai/openai-node#439
        ("parameter_unsupported", asking("json_object", "gpt-4"), asking("json_object", "gpt-4-turbo"), "'response_format' of type 'json_object' is not supported with this model."),
        # atcelen/IDesign#7; the guide "Structured model outputs" names the first models that have it.
        ("parameter_unsupported", asking("json_schema", "gpt-4-1106-preview"), asking("json_schema", "gpt-4o-2024-08-06"), "'response_format' of type 'json_schema' is not supported with this model."),
    ],
    "responses": [
        # The same guide. The words are from error texts quoted in public repositories.
        ("parameter_unsupported", formatted("gpt-3.5-turbo"), formatted("gpt-4.1"), "'text.format' of type 'json_schema' is not supported with model version `gpt-3.5-turbo`."),
        # openai/openai-python#2720
        ("parameter_invalid", called(parsed_arguments={}), called(), "Unknown parameter: 'input[1].parsed_arguments'."),
        # jrkropp/open-webui-developer-toolkit#683
        ("parameter_unsupported", items(model="chatgpt-4o-latest", reasoning={"effort": "low"}), items(model="chatgpt-4o-latest"), "'reasoning.effort' is not supported with this model."),
    ],
    "anthropic": [
        # stacklok/mecatl#1465, which got the words of a refused prefill
        ("tool_call_unanswered", DISPUTED[0], claude(HI, assistant("b"), use("a"), used("a"), model=SONNET), "Text follows the last call"),
    ],
    "converse": [
        # BerriAI/litellm#24361, evalstate/fast-agent#667
        ("tool_call_unanswered", DISPUTED[1], offering(ASKED, assistant([{"text": "b"}]), uses("a"), results("a")) | {"model": CLAUDE}, "`tool_use` ids were found without `tool_result` blocks immediately after: a."),
    ],
    "gemini": [
        # genkit-ai/genkit#5780
        ("content_invalid", gemini_part({"text": "a"}, "tool", model="gemini-3.6-flash"), gemini_part({"text": "a"}, "tool", model="gemini-3.1-flash-lite"), "Role 'tool' is not supported."),
    ],
}
