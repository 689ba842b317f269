// Each builder returns a plain step, and takes any further step keys last.

import type { Step } from "./schema.js";

/** Answer with assistant text. For a value as JSON, write the step `{ json: value }`. */
export function reply(text: string, keys?: Step): Step {
  return { reply: text, ...keys };
}

/** Call one tool. `args` as a string is sent as written, valid JSON or not. */
export function tool(name: string, args?: object | string, keys?: Step): Step {
  return { tool: name, args: args as Step["args"], ...keys };
}

/** End the run: call the tool `finish` if the request offers it, else reply. */
export function finish(text = "done", keys?: Step): Step {
  return { finish: text, ...keys };
}

/** Send nothing for that many seconds, then the rest of the step. */
export function hang(seconds: number, keys?: Step): Step {
  return { hang: seconds, ...keys };
}

/** Send nothing until the gate is released, then the rest of the step. */
export function hold(gate = "default", keys?: Step): Step {
  return { hold: gate, ...keys };
}

/** Answer with that status, and the provider's own error body unless `body` is given. */
export function status(code: number, body?: unknown, keys?: Step): Step {
  return { status: code, body, ...keys };
}

/** Answer with a named provider error, such as `rate_limit`. */
export function error(kind: NonNullable<Step["error"]>, keys?: Step): Step {
  return { error: kind, ...keys };
}

/** Break the delivery, as with `cut` or `reset`. */
export function fault(kind: NonNullable<Step["fault"]>, keys?: Step): Step {
  return { fault: kind, ...keys };
}
