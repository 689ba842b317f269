"""The names that scripts use. Each has a row in docs/failures.md or docs/checks.md."""

from __future__ import annotations

from typing import TypedDict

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

QUIRKS = (
    "keepalive",
    "crlf",
    "split_bytes",
    "empty_choices",
    "no_usage",
    "no_tool_index",
    "whole_tool_calls",
    "text_after_tools",
)

FINISH_REASONS = ("stop", "tool_calls", "length", "content_filter")

ROLES = ("system", "user", "assistant", "tool")

# What a real provider refuses. One code is one mistake in every dialect.
PROVIDER_CODES = (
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
)

OWN_CODES = (
    "expect_failed",
    "capture_failed",
    "script_spent",
    "request_malformed",
    "request_incomplete",
    "route_unknown",
    "stub_unknown",
    "tool_not_offered",
    "step_not_applicable",
    "internal_error",
)

CODES = PROVIDER_CODES + OWN_CODES


class Finding(TypedDict):
    """A problem or a warning."""

    code: str
    message: str
