#!/bin/sh
# Usage: [BUG=plain] examples/temporal/crashtest.sh [CRASHTEST FLAGS]
# Crash-tests worker.py on a Temporal server of its own, which keeps everything in memory.
# It needs the `temporal` command, and `pip install temporalio openai httpx`.
set -eu
RECIPE=$(cd "$(dirname "$0")" && pwd)
port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export RECIPE TEMPORAL_ADDRESS="127.0.0.1:$port"

temporal server start-dev --ip 127.0.0.1 --port "$port" --headless --log-level never \
    --dynamic-config-value frontend.enableServerVersionCheck=false >&2 &
server=$!
trap 'kill $server; wait' EXIT
trap 'exit 1' HUP INT TERM
until temporal operator namespace describe --namespace default >/dev/null 2>&1; do
    kill -0 $server
    sleep 0.1
done

# The worker is what gets killed. It has no port for --ready, and saves nothing itself.
# The command after -- starts the workflow, and waits for its result through the kill.
llmstub crashtest --name temporal --script "$RECIPE/steps.yaml" --backend PAYMENTS_URL \
    --service 'python "$RECIPE/worker.py" ${BUG-}' --saves 0 "$@" -- \
    sh -c 'temporal workflow execute --type Support --task-queue "$LLMSTUB_RUN_ID" \
        --input "\"Order 7 arrived broken. Please refund it.\""'
