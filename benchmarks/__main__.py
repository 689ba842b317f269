from __future__ import annotations

import compileall
import os
import sys
import tempfile
from pathlib import Path

import llmstub
from benchmarks import crashtest, fixture, growth, logs, relay, scale, speed, vitest

PARTS = {
    "speed": speed.throughput,
    "start": speed.start,
    "detach": speed.detach,
    "read": logs.read,
    "resume": logs.resume,
    "memory": scale.memory,
    "hangs": scale.hangs,
    "sizes": scale.sizes,
    "growth": growth.tenfold,
    "fixture": fixture.cost,
    "vitest": vitest.cost,
    "report": logs.report,
    "live": logs.live_page,
    "crashtest": crashtest.cost,
    "relay": relay.cost,
}
DEFAULT = list(PARTS)
# For tuning, so it runs only when it is named.
PARTS["quick"] = speed.quick

if unknown := [name for name in sys.argv[1:] if name not in PARTS]:
    sys.exit(f"{unknown[0]} is not a part. The parts are {', '.join(PARTS)}.")
compileall.compile_dir(os.path.dirname(llmstub.__file__), quiet=1)
compileall.compile_dir(os.path.dirname(__file__), maxlevels=0, quiet=1)
print("| Measure | Result | Target | Met |\n|---|---|---|---|")
for name in sys.argv[1:] or DEFAULT:
    with tempfile.TemporaryDirectory(prefix="llmstub-bench-") as folder:
        for measure, result, target, met in PARTS[name](Path(folder)):
            verdict = "" if met is None else "yes" if met else "**no**"
            print(f"| {measure} | {result} | {target} | {verdict} |", flush=True)
