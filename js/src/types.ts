// The types that are not generated. Data keeps the keys that it has in scripts and in Python.

import type { MatchKeys, Script, Step } from "./schema.js";

/** A step, or its short form such as `"reply:Hello."`. */
export type GivenStep = Step | string;

/** Conditions on a request, all of which must hold. */
export type Match = MatchKeys & { agent?: string };

/** The code of a problem or a warning that can be allowed. */
export type Code = NonNullable<Exclude<Script, unknown[]>["allow"]>[number];

export interface ConnectOptions {
  /** The default is the stub in the URL, or else the server's own. */
  name?: string;
  /** The default is `LLMSTUB_TOKEN`. */
  token?: string;
}

export interface LoadOptions {
  /** Start the new script at the current position, and not at its first step. */
  keepPosition?: boolean;
}

export interface WaitOptions {
  /** How many requests must match. The default is 1. */
  count?: number;
  /** The default is 4000, so that a miss is explained before the test itself times out. */
  timeoutMs?: number;
  /** Earlier calls do not count. The default is `"load"`, the last load of a script. */
  since?: "load" | "start" | "all" | number;
}

export interface CheckOptions {
  /** Fail unless every step of the script was played. */
  allPlayed?: boolean;
  /** Pass although no call came. */
  allowEmpty?: boolean;
  failOnWarning?: boolean;
}

/** A request that an agent sent, and what the stub did with it. */
export interface Request {
  /** Its place in the log, from 0. */
  call: number;
  path: string;
  /** The names are in lower case, and credentials are redacted. */
  headers: Record<string, string>;
  /** The whole request, or null if it was not JSON. */
  // biome-ignore lint/suspicious/noExplicitAny: Tests read the provider's own fields from it.
  body: any;
  /** The text of a request that was not JSON. */
  raw: string | null;
  /** The step as it was played. */
  step: Step | null;
  /** The status of its answer, or null if a fault sent none. */
  status: number | null;
  /** The script's agent that took it. */
  agent: string | null;
  model: string | null;
  /** The names of the tools that were offered. */
  tools: string[];
  /** The history that was sent, alike in every dialect, system prompt first. */
  messages: Message[];
  problems: Finding[];
  warnings: Finding[];
}

/** One message of a request. Each tool result is a message of its own, in every dialect. */
export interface Message {
  role: string;
  text: string;
  tool_calls: ToolCall[];
  tool_call_id: string | null;
  reasoning: string;
  /** For each part that is not text, its type and a digest of it. */
  attachments: string[];
  is_error: boolean;
}

export interface ToolCall {
  id: string;
  name: string;
  /** The arguments as text, which need not be valid JSON. */
  arguments: string;
  /** The arguments parsed, or null if they are not JSON. */
  args: unknown;
  kind: string;
  namespace: string;
}

/** A problem or a warning. */
export interface Finding {
  code: string;
  message: string;
}

/** Something that a tool did, as it told the stub with a POST to `LLMSTUB_EFFECTS_URL`. */
export interface Effect {
  name: string;
  /** Its `Idempotency-Key`. */
  key: string | null;
  text: string;
  /** The text parsed, or null if it is not JSON. */
  body: unknown;
}
