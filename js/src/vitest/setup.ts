// The plugin has each worker run this before any other setup file or test file.

import { inject } from "vitest";
import { watchFile } from "./strays.js";
import { restoreVariables, thisWorker } from "./worker.js";

const worker = await thisWorker({ hasPlugin: true, serverUrl: inject("llmstubServer") });
// Without isolation, an earlier file has run in this worker.
restoreVariables(worker);
watchFile(worker);
