#!/bin/sh
# Usage: [BUG=read-early|no-lock|shared-table] examples/langgraph-postgres/crashtest.sh [CRASHTEST FLAGS]
# Crash-tests agent.py on a PostgreSQL server of its own, which it removes afterwards. It needs
# PostgreSQL, and from PyPI langgraph-checkpoint-postgres, langgraph, langchain-openai and psycopg.
set -eu
RECIPE=$(cd "$(dirname "$0")" && pwd)
export RECIPE
port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
url=postgresql://postgres@127.0.0.1:$port/postgres

# PostgreSQL does not run as root.
as_owner() (cd / && if [ "$(id -u)" = 0 ]; then runuser -u postgres -- "$@"; else "$@"; fi)
bin=$(pg_config --bindir)
data=$(as_owner mktemp -d /tmp/postgres.XXXXXX)
trap 'as_owner "$bin/pg_ctl" stop -s -D "$data" -m immediate || true; rm -rf "$data"' EXIT
trap 'exit 1' HUP INT TERM
as_owner "$bin/initdb" -D "$data" -U postgres -A trust -E UTF8 --no-sync >/dev/null
as_owner "$bin/pg_ctl" start -s -D "$data" -l "$data/log" -o "-h 127.0.0.1 -p $port -k '' -F"
psql -q -v ON_ERROR_STOP=1 -f "$RECIPE/schema.sql" "$url"

llmstub crashtest --name postgres --script "$RECIPE/steps.yaml" \
    --backend DATABASE_URL="$url" --backend PAYMENTS_URL \
    --setup 'psql -q -v ON_ERROR_STOP=1 -v thread=$LLMSTUB_RUN_ID -f "$RECIPE/seed.sql" $DATABASE_URL' \
    "$@" -- python "$RECIPE/agent.py" ${BUG-}
