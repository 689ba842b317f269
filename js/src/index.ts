export { error, fault, finish, hang, hold, reply, status, tool } from "./builders.js";
export { LlmstubError } from "./errors.js";
export type { Rule, Script, Step } from "./schema.js";
export { Stub } from "./stub.js";
export type {
  CheckOptions,
  Code,
  ConnectOptions,
  Effect,
  Finding,
  GivenStep,
  LoadOptions,
  Match,
  Message,
  Request,
  ToolCall,
  WaitOptions,
} from "./types.js";
