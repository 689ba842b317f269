/** Wrong usage, a bad script, or a server that cannot be started or reached. */
export class LlmstubError extends Error {
  override name = "LlmstubError";

  constructor(message: string, hint = "") {
    super(withHint(message, hint));
  }
}

/** @internal */
export function withHint(message: string, hint = ""): string {
  return hint ? `${message}\n${hint}` : message;
}

/**
 * An error for what a test asked for and did not happen. Node's own `AssertionError` will not do,
 * as test runners replace its message with a diff of two values that it does not have here.
 *
 * @internal
 */
export function failure(message: string): Error {
  const error = new Error(message);
  error.name = "AssertionError";
  return error;
}
