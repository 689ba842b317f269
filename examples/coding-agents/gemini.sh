#!/bin/sh
# Gemini CLI 0.72.0: llmstub run --home --script gemini.yaml -- sh gemini.sh [TASK]
set -eu
case $HOME in "${LLMSTUB_WORKDIR:-none}"/*) ;; *) echo "$0 needs llmstub's --home." >&2; exit 2 ;; esac
task=${1:-Write the three files.}
export GEMINI_CLI_TRUST_WORKSPACE=true GEMINI_CLI_HOME="$HOME"
mkdir -p "$HOME/.gemini"
cat > "$HOME/.gemini/settings.json" <<EOF
{
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
  "privacy": {"usageStatisticsEnabled": false},
  "telemetry": {"enabled": false}
}
EOF
# Resume only if the task was saved; the file can exist before that.
if grep -rqsF -- "$task" "$HOME"/.gemini/tmp/*/chats; then
    exec gemini --yolo --resume latest -p Continue. </dev/null
fi
exec gemini --yolo -p "$task" </dev/null
