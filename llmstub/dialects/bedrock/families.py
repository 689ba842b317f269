"""What the models of each maker refuse behind Converse.

A model is listed only where AWS's table of supported features, a report or a framework's notes on
live calls name it. Any other has none of these rules.
"""

import re
from functools import lru_cache

from llmstub.core.conversation import Refusal
from llmstub.dialects.rules import unsupported

_NOVA = "amazon.nova-"
_LLAMA = "meta.llama"
_PIXTRAL = "mistral.pixtral"
_PALMYRA = "writer.palmyra-x"
_GPT = "openai.gpt-(5.6|6)"
_WITHOUT_SYSTEM = "amazon.titan-text|mistral.(mistral-7b|mixtral)"

# By the name of a mistake, how the ids of the models start for which it is one.
_REFUSED_BY = {
    "starts_with_assistant": f"{_NOVA}|{_LLAMA}|{_PIXTRAL}|{_PALMYRA}|cohere.|ai21.",
    "ends_with_assistant": "meta.llama3",
    "result_not_alone": f"{_LLAMA}|{_PIXTRAL}|{_PALMYRA}",
    "system": _WITHOUT_SYSTEM,
    "tools": f"{_WITHOUT_SYSTEM}|deepseek.r1|meta.llama3-(8b|70b|2-1b|2-3b)",
    "streamed_tools": f"meta.llama(3-[123]|4)|mistral.mistral-large-24|{_PIXTRAL}|{_PALMYRA}",
    "toolConfig.toolChoice.any": _LLAMA,
    "toolConfig.toolChoice.tool": _LLAMA,
    "tools_cached": _NOVA,
    "stopSequences": (
        "amazon.ergo|deepseek.v3.2|google.gemma-3|minimax.|moonshot(ai)?.|nvidia.|openai.|qwen.|"
        f"xai.|zai.|{_PALMYRA}|mistral.(devstral|magistral|ministral-3|mistral-large-3|voxtral)"
    ),
    "temperature": f"{_GPT}|xai.grok-4.6|moonshotai.kimi-k3",
    "topP": f"{_GPT}|xai.grok-4.6",
    "status": _PALMYRA,
    "short_id": _PIXTRAL,
    "reasoning": "deepseek.r1",
    "reasoningContent.reasoningText.signature": "minimax.|moonshot(ai)?.|openai.gpt-oss|qwen.",
    "image": "amazon.nova-micro|deepseek.r1|meta.llama3-[13]-|openai.gpt-oss",
    "video": f"anthropic.|{_LLAMA}|{_PIXTRAL}",
    "image_in_result": f"{_GPT}|{_PIXTRAL}|moonshotai.kimi-k2.5|qwen.qwen3-vl",
    "file_in_s3_in_result": "amazon.nova-2-lite",
    "s3Uri": "anthropic.",
    "citations": f"{_NOVA}|{_LLAMA}|{_PIXTRAL}|deepseek.",
}
SHORTEST_ID = 9
_MOST_TOKENS = {"amazon.nova-(micro|lite|pro)-v1": 10_000, "meta.llama3-1-8b": 8192}


def _is_one_of(model: str, starts: str) -> bool:
    """An id may follow a region or an ARN."""
    return bool(re.search(f"(?:^|[./])(?:{starts.replace('.', '[.]')})", model))


@lru_cache(maxsize=64)
def refused_by(model: str) -> frozenset[str]:
    return frozenset(name for name, starts in _REFUSED_BY.items() if _is_one_of(model, starts))


def most_tokens(model: str) -> int | None:
    return next((most for ids, most in _MOST_TOKENS.items() if _is_one_of(model, ids)), None)


FROM_THE_MODEL = "The model returned the following errors: "
_START = (
    "A conversation must start with a user message. Try again with a conversation that starts "
    "with a user message."
)
_NO_REASONING = (
    "User messages cannot contain reasoning content. Please remove the reasoning content and try "
    "again."
)


def _without_field(name: str, code: str = "parameter_unsupported") -> Refusal:
    return Refusal(
        code, f"This model doesn't support the {name} field. Remove {name} and try again."
    )


def _without_block(kind: str) -> Refusal:
    return Refusal(
        "content_invalid",
        f"This model doesn't support the {kind} content block that you provided. Update the "
        "content block and try again.",
    )


def _extraneous(code: str, pointer: str, key: str) -> Refusal:
    return Refusal(
        code,
        f"{FROM_THE_MODEL}Malformed input request: #/{pointer}: extraneous key [{key}] is not "
        "permitted, please reformat your input and try again.",
    )


WORDING = {
    "no_messages": Refusal("messages_empty", _START),
    "starts_with_assistant": Refusal("content_invalid", _START),
    "ends_with_assistant": Refusal(
        "prefill_refused",
        "The model that you are using requires the last turn in the conversation to be a user "
        "message. Add a user message to the conversation and try again.",
    ),
    "result_not_alone": Refusal(
        "content_invalid",
        "messages.{at}.content: Conversation blocks and tool result blocks cannot be provided in "
        "the same turn.",
    ),
    "system": unsupported("This model doesn't support system messages."),
    "tools": unsupported("This model doesn't support tool use."),
    "streamed_tools": unsupported("This model doesn't support tool use in streaming mode."),
    "tools_cached": _extraneous("cache_mark_invalid", "toolConfig/tools/{at}", "cachePoint"),
    "short_id": Refusal(
        "id_invalid",
        FROM_THE_MODEL + "Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.",
    ),
    "users_reasoning": Refusal("content_invalid", _NO_REASONING),
    # Several reports have DeepSeek-R1 refuse its own reasoning, but Pydantic AI sends it back.
    "reasoning": Refusal("content_invalid", _NO_REASONING, is_disputed=True),
    "image": _without_block("image"),
    "video": _without_block("video"),
    "image_in_result": Refusal(
        "content_invalid", "This model doesn't support the image field for user messages."
    ),
    "file_in_s3_in_result": _extraneous(
        "content_invalid", "messages/{at}/content/{part}", "toolResult"
    ),
    "citations": Refusal("content_invalid", "This model doesn't support citations."),
    "too_many_tokens": unsupported(
        "The maximum tokens you requested exceeds the model limit of {most}. Try again with a "
        "maximum tokens value that is lower than {most}."
    ),
    **{name: _without_field(name) for name in ("stopSequences", "temperature", "topP")},
    **{name: _without_field(name) for name in _REFUSED_BY if name.startswith("toolConfig")},
    **{
        name: _without_field(name, "content_invalid")
        for name in ("status", "s3Uri", "reasoningContent.reasoningText.signature")
    },
}
