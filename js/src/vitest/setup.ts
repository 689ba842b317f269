// The plugin has each worker run this before any other setup file or test file.

import { inject } from "vitest";
import { applyVariables } from "../variables.js";
import { thisWorker } from "./worker.js";

const worker = await thisWorker({ isFirst: true, serverUrl: inject("llmstubServer") });
// Without isolation, an earlier file of this worker may have changed them.
applyVariables(worker.variables, process.env);
