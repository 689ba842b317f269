// The plugin has each worker run this before any other setup file or test file.

import { inject } from "vitest";
import { thisWorker } from "./worker.js";

await thisWorker({ isFirst: true, serverUrl: inject("llmstubServer") });
