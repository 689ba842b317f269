// Compiles the package to ES modules, and once more to CommonJS, which is all that jest can load.

import { execSync } from "node:child_process";
import { copyFileSync, rmSync, writeFileSync } from "node:fs";

rmSync("dist", { recursive: true, force: true });
execSync("tsc -p tsconfig.json", { stdio: "inherit" });
execSync("tsc -p tsconfig.cjs.json", { stdio: "inherit" });
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs" }\n');
copyFileSync("../LICENSE", "dist/LICENSE");
