// `npm run generate` writes this file from `llmstub schema`. Do not edit it.

export type Script =
  | (string | Step)[]
  | {
      description?: string;
      steps?: (string | Step)[];
      rules?: Rule[];
      agents?: {
        [k: string]: Agent;
      };
      effects?: {
        [k: string]: EffectRule;
      } | null;
      side_calls?: boolean;
      then?: "last" | "loop" | "fail";
      advance?: "call" | "turn" | "history";
      strict?: boolean;
      seed?: number;
      allow?: (
        | "tool_call_unanswered"
        | "tool_result_orphaned"
        | "tool_result_duplicated"
        | "messages_empty"
        | "content_empty"
        | "tool_calls_empty"
        | "too_many_tools"
        | "tool_name_invalid"
        | "tool_choice_without_tools"
        | "tool_schema_invalid"
        | "stream_options_without_stream"
        | "json_mode_unprompted"
        | "reasoning_orphaned"
        | "previous_response_unknown"
        | "id_duplicated"
        | "id_invalid"
        | "max_tokens_missing"
        | "too_many_cache_marks"
        | "lone_surrogate"
        | "tool_call_misplaced"
        | "content_invalid"
        | "prefill_refused"
        | "signature_missing"
        | "reasoning_missing"
        | "reasoning_altered"
        | "response_schema_invalid"
        | "cache_mark_invalid"
        | "parameter_missing"
        | "parameter_invalid"
        | "parameter_unsupported"
        | "parameters_conflict"
        | "expect_failed"
        | "expect_unreached"
        | "capture_failed"
        | "auto_failed"
        | "regex_too_slow"
        | "script_spent"
        | "history_unseen"
        | "too_many_calls"
        | "request_malformed"
        | "request_incomplete"
        | "route_unknown"
        | "stub_unknown"
        | "tool_not_offered"
        | "arguments_invalid"
        | "answer_impossible"
        | "step_stolen"
        | "step_not_applicable"
        | "script_unplayed"
        | "rule_unplayed"
        | "effect_count"
        | "internal_error"
      )[];
      context_window?: number | null;
      usage?: [number, number] | Tokens | "estimate" | null;
      quirks?: (
        | "keepalive"
        | "crlf"
        | "split_bytes"
        | "empty_choices"
        | "no_usage"
        | "no_tool_index"
        | "whole_tool_calls"
        | "text_after_tools"
        | "no_parts"
        | "no_candidates"
      )[];
      $schema?: string;
    };

export interface Step {
  reasoning?: string | null;
  reply?: string | null;
  refusal?: string | null;
  json?: unknown;
  chunks?: string[] | null;
  finish?: string | null;
  auto?: boolean;
  tool?: string | null;
  args?:
    | {
        [k: string]: unknown;
      }
    | string;
  id?: string | null;
  tools?: [Call, ...Call[]] | null;
  finish_reason?:
    | (
        | "stop"
        | "tool_calls"
        | "length"
        | "content_filter"
        | "stop_sequence"
        | "pause_turn"
        | "model_context_window_exceeded"
        | "malformed_function_call"
      )
    | null;
  usage?: [number, number] | Tokens | "estimate" | null;
  status?: number | null;
  body?: unknown;
  error?:
    | (
        | "auth"
        | "permission"
        | "model_not_found"
        | "context_length"
        | "content_filter"
        | "too_large"
        | "rate_limit"
        | "insufficient_quota"
        | "server_error"
        | "overloaded"
        | "bad_gateway"
      )
    | null;
  fault?: ("reset" | "cut" | "truncate" | "malformed" | "empty" | "error_in_200") | null;
  hang?: number | null;
  hold?: string | null;
  after?: number | null;
  tps?: number | null;
  quirks?: (
    | "keepalive"
    | "crlf"
    | "split_bytes"
    | "empty_choices"
    | "no_usage"
    | "no_tool_index"
    | "whole_tool_calls"
    | "text_after_tools"
    | "no_parts"
    | "no_candidates"
  )[];
  headers?: {
    [k: string]: string | number;
  };
  retry_after?: number | null;
  expect?: MatchKeys;
  capture?: {
    [k: string]: string | Capture;
  };
  repeat?: number;
}
export interface Call {
  tool: string;
  args?:
    | {
        [k: string]: unknown;
      }
    | string;
  id?: string | null;
}
export interface Tokens {
  prompt?: number;
  completion?: number;
  cached?: number;
  reasoning?: number;
}
export interface MatchKeys {
  contains?: string | string[];
  not_contains?: string | string[];
  regex?: string | string[];
  field?:
    | string
    | string[]
    | {
        [k: string]: unknown;
      };
  header?:
    | string
    | string[]
    | {
        [k: string]: string;
      };
  offers_tool?: string | string[];
  model?: string;
  path?: string;
  role?: "system" | "user" | "assistant" | "tool";
  has_tools?: boolean;
  latest?: boolean;
}
export interface Capture {
  regex: string;
  nth?: number | null;
}
export interface Rule {
  reasoning?: string | null;
  reply?: string | null;
  refusal?: string | null;
  json?: unknown;
  chunks?: string[] | null;
  finish?: string | null;
  auto?: boolean;
  tool?: string | null;
  args?:
    | {
        [k: string]: unknown;
      }
    | string;
  id?: string | null;
  tools?: [Call, ...Call[]] | null;
  finish_reason?:
    | (
        | "stop"
        | "tool_calls"
        | "length"
        | "content_filter"
        | "stop_sequence"
        | "pause_turn"
        | "model_context_window_exceeded"
        | "malformed_function_call"
      )
    | null;
  usage?: [number, number] | Tokens | "estimate" | null;
  status?: number | null;
  body?: unknown;
  error?:
    | (
        | "auth"
        | "permission"
        | "model_not_found"
        | "context_length"
        | "content_filter"
        | "too_large"
        | "rate_limit"
        | "insufficient_quota"
        | "server_error"
        | "overloaded"
        | "bad_gateway"
      )
    | null;
  fault?: ("reset" | "cut" | "truncate" | "malformed" | "empty" | "error_in_200") | null;
  hang?: number | null;
  hold?: string | null;
  after?: number | null;
  tps?: number | null;
  quirks?: (
    | "keepalive"
    | "crlf"
    | "split_bytes"
    | "empty_choices"
    | "no_usage"
    | "no_tool_index"
    | "whole_tool_calls"
    | "text_after_tools"
    | "no_parts"
    | "no_candidates"
  )[];
  headers?: {
    [k: string]: string | number;
  };
  retry_after?: number | null;
  expect?: MatchKeys;
  capture?: {
    [k: string]: string | Capture;
  };
  when?: MatchKeys;
  times?: number | null;
  chance?: number | null;
  optional?: boolean;
}
export interface Agent {
  when: MatchKeys;
  /**
   * @minItems 1
   */
  steps: [string | Step, ...(string | Step)[]];
  then?: ("last" | "loop" | "fail") | null;
  advance?: ("call" | "turn" | "history") | null;
}
export interface EffectRule {
  body?: unknown;
  status?: number;
  headers?: {
    [k: string]: string | number;
  };
  times?: number | null;
  key?: string | null;
  ignore?: string[];
  read?: boolean;
  repeatable?: boolean;
}
