"""The names that scripts use. Each has a row in docs/failures.md or docs/checks.md."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict, get_args

from llmstub.core.errors import UsageError
from llmstub.core.text import quote, suggest

ErrorKind = Literal[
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
]
FaultKind = Literal["reset", "cut", "truncate", "malformed", "empty", "error_in_200"]
Quirk = Literal[
    "keepalive",
    "crlf",
    "split_bytes",
    "empty_choices",
    "no_usage",
    "no_tool_index",
    "whole_tool_calls",
    "text_after_tools",
    "no_parts",
    "no_candidates",
]
FinishReason = Literal[
    "stop",
    "tool_calls",
    "length",
    "content_filter",
    "stop_sequence",
    "pause_turn",
    "model_context_window_exceeded",
    "malformed_function_call",
]
Role = Literal["system", "user", "assistant", "tool"]
# A text that is to be embedded has this role, which no match can ask for.
EMBEDDING_INPUT = "input"

# What a real provider refuses. One code means one mistake in every dialect.
ProviderCode = Literal[
    "tool_call_unanswered",
    "tool_result_orphaned",
    "tool_result_duplicated",
    "messages_empty",
    "content_empty",
    "tool_calls_empty",
    "too_many_tools",
    "tool_name_invalid",
    "tool_choice_without_tools",
    "tool_schema_invalid",
    "stream_options_without_stream",
    "json_mode_unprompted",
    "reasoning_orphaned",
    "previous_response_unknown",
    "id_duplicated",
    "id_invalid",
    "max_tokens_missing",
    "too_many_cache_marks",
    "lone_surrogate",
    "tool_call_misplaced",
    "content_invalid",
    "prefill_refused",
    "signature_missing",
    "reasoning_missing",
    "reasoning_altered",
    "response_schema_invalid",
    "cache_mark_invalid",
    "parameter_missing",
    "parameter_invalid",
    "parameter_unsupported",
    "parameters_conflict",
]
Code = Literal[
    ProviderCode,
    "expect_failed",
    "expect_unreached",
    "capture_failed",
    "auto_failed",
    "regex_too_slow",
    "script_spent",
    "history_unseen",
    "too_many_calls",
    "request_malformed",
    "request_incomplete",
    "route_unknown",
    "stub_unknown",
    "tool_not_offered",
    "arguments_invalid",
    "answer_impossible",
    "step_stolen",
    "step_not_applicable",
    "script_unplayed",
    "rule_unplayed",
    "effect_count",
    "internal_error",
]

ERRORS: tuple[str, ...] = get_args(ErrorKind)
FAULTS: tuple[str, ...] = get_args(FaultKind)
QUIRKS: tuple[str, ...] = get_args(Quirk)
ROLES: tuple[str, ...] = get_args(Role)
PROVIDER_CODES: tuple[str, ...] = get_args(ProviderCode)
CODES: tuple[str, ...] = get_args(Code)


def checked_codes(codes: Sequence[str], option: str, known: Sequence[str] = CODES) -> list[str]:
    for code in codes:
        if code not in known:
            raise UsageError(f"{option}: {quote(code, 60)} is not a code.", suggest(code, known))
    return list(codes)


class Finding(TypedDict):
    """A problem or a warning. It is a mapping because logs and commands print it as it is."""

    code: str
    message: str
    disputed: NotRequired[bool]
    """It is a provider's rule whose sources conflict."""
