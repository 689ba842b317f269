"""What a relay adds to a query. It needs PostgreSQL and Redis, with their own load generators."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import median

from benchmarks.servers import LLMSTUB, Row

_QUERIES = 2000
_TURNS = 3
_RATE = re.compile(r"tps = ([\d.]+)|([\d.]+) requests per second")


def _milliseconds(command: list[str], folder: Path) -> float:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return 1000 / float("".join(_RATE.findall(done.stdout + done.stderr)[-1]))


def _added(what: str, url: str, load: str, folder: Path) -> Row:
    """``load`` is a shell command that sends one query at a time to $STORE."""
    shell = ["sh", "-c", load]
    direct = ["env", f"STORE={url}", *shell]
    relayed = [LLMSTUB, "run", "--step", "finish", "--allow", "script_unplayed"]
    relayed += ["--backend", f"STORE={url}", "--", *shell]
    pairs = [(_milliseconds(direct, folder), _milliseconds(relayed, folder)) for _ in range(_TURNS)]
    added = median(through - plain for plain, through in pairs)
    result = f"{added:.2f} ms, on {median(plain for plain, _ in pairs):.2f} ms"
    return f"`--backend`, added to {what}", result, "1 ms", added <= 1


def cost(folder: Path) -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    servers = import_module("servers")
    with servers.postgres() as url:
        create = [servers.program("psql"), url, "-qc", "create table saves (state text)"]
        subprocess.run(create, check=True)
        load = f'{servers.program("pgbench")} -n -M extended -t {_QUERIES} -f query.sql "$STORE"'
        for query in "SELECT 1", "INSERT INTO saves VALUES ('state')":
            (folder / "query.sql").write_text(query)
            yield _added(f"PostgreSQL's {query.split()[0]}", url, load, folder)
    with servers.redis() as url:
        load = f'redis-benchmark -u "$STORE" -q -c 1 -n {_QUERIES} -t set'
        yield _added("Redis's SET", url.replace("//:", "//default:"), load, folder)
