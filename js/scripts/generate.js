// Writes src/schema.ts from `llmstub schema`. With --check it only fails if that file is stale.

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const TARGET = "src/schema.ts";
const BANNER = "// `npm run generate` writes this file from `llmstub schema`. Do not edit it.";

/** Each title would become a type of its own, so only the definitions keep their names. */
function withoutTitles(key, value) {
  return key === "title" && typeof value === "string" ? undefined : value;
}

/** A key that takes any value has no type, and the generator would take it for an object. */
function typeUntypedKeys(definition) {
  for (const property of Object.values(definition.properties)) {
    if (Object.keys(property).every((key) => key === "default")) {
      property.tsType = "unknown";
    }
  }
}

const printed = execFileSync(process.env.LLMSTUB_BIN || "llmstub", ["schema"]);
const schema = JSON.parse(printed, withoutTitles);
Object.values(schema.$defs).forEach(typeUntypedKeys);
const types = await compile(schema, "Script", {
  bannerComment: BANNER,
  maxItems: 2,
  style: { printWidth: 100 },
});

if (!process.argv.includes("--check")) {
  writeFileSync(TARGET, types);
} else if (readFileSync(TARGET, "utf8") !== types) {
  console.error(`js/${TARGET} is stale. Run \`npm run generate\` in js/.`);
  process.exitCode = 1;
}
