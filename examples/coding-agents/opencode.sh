#!/bin/sh
# opencode 1.19.5: llmstub run --home --script opencode.yaml -- sh opencode.sh [TASK]
set -eu
case $HOME in "${LLMSTUB_WORKDIR:-none}"/*) ;; *) echo "$0 needs llmstub's --home." >&2; exit 2 ;; esac
task=${1:-Write the three files.}
export OPENCODE_DISABLE_AUTOUPDATE=1 OPENCODE_DISABLE_MODELS_FETCH=1 OPENCODE_DISABLE_SHARE=1
export OPENCODE_DISABLE_DEFAULT_PLUGINS=1 OPENCODE_DISABLE_LSP_DOWNLOAD=1
export OPENCODE_CONFIG_CONTENT='{
  "model": "anthropic/claude-sonnet-4-5",
  "permission": "allow",
  "provider": {"anthropic": {"options": {"baseURL": "{env:ANTHROPIC_BASE_URL}/v1"}}}
}'
# The history is in SQLite. Ask it, since grep would also find a write that was never committed.
if [ -f "${XDG_DATA_HOME:-$HOME/.local/share}/opencode/opencode.db" ] &&
    opencode db "select data from part" </dev/null | grep -qF -- "$task"; then
    exec opencode run --continue Continue. </dev/null
fi
exec opencode run "$task" </dev/null
