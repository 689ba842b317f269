#!/bin/sh
# Codex 0.177.3: llmstub run --home --script codex.yaml -- sh codex.sh [TASK]
# CODEX_MODEL=gpt-5.5 replaces its default model, and needs codex-gpt-5.5.yaml.
# CODEX_PROVIDER=openai uses its built-in provider, and so the WebSocket.
set -eu
case $HOME in "${LLMSTUB_WORKDIR:-none}"/*) ;; *) echo "$0 needs llmstub's --home." >&2; exit 2 ;; esac
task=${1:-Write the three files.}
export CODEX_HOME="$HOME/.codex" CODEX_API_KEY="$OPENAI_API_KEY"
mkdir -p "$CODEX_HOME"
cat > "$CODEX_HOME/config.toml" <<EOF
${CODEX_MODEL:+model = '$CODEX_MODEL'}
model_provider = "${CODEX_PROVIDER:-llmstub}"
model_providers.llmstub = { name = "llmstub", base_url = "$OPENAI_BASE_URL", env_key = "OPENAI_API_KEY", wire_api = "responses" }
openai_base_url = "$OPENAI_BASE_URL"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false, shell_snapshot = false }
EOF
# Resume only if the task was saved; the file can exist before that.
if grep -rqsF -- "$task" "$CODEX_HOME/sessions"; then
    exec codex exec --skip-git-repo-check resume --last Continue. </dev/null
fi
exec codex exec --skip-git-repo-check "$task" </dev/null
