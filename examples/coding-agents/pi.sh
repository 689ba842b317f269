#!/bin/sh
# pi 0.73.1: llmstub run --home --script pi.yaml -- sh pi.sh [TASK]
set -eu
case $HOME in "${LLMSTUB_WORKDIR:-none}"/*) ;; *) echo "$0 needs llmstub's --home." >&2; exit 2 ;; esac
task=${1:-Write the three files.}
export PI_OFFLINE=1 PI_TELEMETRY=0 PI_CODING_AGENT_DIR="$HOME/.pi/agent"
mkdir -p "$HOME/.pi/agent"
cat > "$HOME/.pi/agent/models.json" <<EOF
{"providers": {"llmstub": {
  "baseUrl": "$OPENAI_BASE_URL", "api": "openai-completions", "apiKey": "$OPENAI_API_KEY",
  "models": [{"id": "stub", "reasoning": true}]
}}}
EOF
# Resume only if the task was saved; the file can exist before that.
if grep -rqsF -- "$task" "$HOME/.pi/agent/sessions"; then
    exec pi --provider llmstub --model stub --continue -p Continue. </dev/null
fi
exec pi --provider llmstub --model stub -p "$task" </dev/null
