#!/bin/sh
# aider 0.86.2: llmstub run --home --script aider.yaml -- sh aider.sh [TASK]
set -eu
case $HOME in "${LLMSTUB_WORKDIR:-none}"/*) ;; *) echo "$0 needs llmstub's --home." >&2; exit 2 ;; esac
task=${1:-Write the three files.}
export LITELLM_LOCAL_MODEL_COST_MAP=True
cat > .aider.model.metadata.json <<EOF
{"openai/gpt-4o": {"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 128000,
  "max_output_tokens": 16384, "input_cost_per_token": 0, "output_cost_per_token": 0}}
EOF
set -- --model openai/gpt-4o --weak-model openai/gpt-4o --yes-always --no-git --no-pretty \
    --no-fancy-input --no-check-update --no-show-release-notes --analytics-disable
# Resume only if the task was saved as a message. Before that, the file has it in the command line.
if grep -qsF -- "#### $task" .aider.chat.history.md; then
    exec aider "$@" --restore-chat-history --message Continue. </dev/null
fi
exec aider "$@" --message "$task" </dev/null
