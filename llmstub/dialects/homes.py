"""The variables that lead an agent's state away from HOME, each with its usual place in HOME."""

AGENT_FOLDERS = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CLINE_DATA_DIR": ".cline/data",
    "CODEX_HOME": ".codex",
    "CODEX_SQLITE_HOME": ".codex",
    "COPILOT_HOME": ".copilot",
    "GEMINI_CLI_HOME": "",
    "GOOSE_PATH_ROOT": ".goose",
    "OH_PERSISTENCE_DIR": ".openhands",
    "OPENCODE_CONFIG_DIR": ".config/opencode",
    "OPENHANDS_CONVERSATIONS_DIR": ".openhands/conversations",
    "OPENHANDS_PERSISTENCE_DIR": ".openhands",
    "PI_CODING_AGENT_DIR": ".pi/agent",
    "PI_CODING_AGENT_SESSION_DIR": ".pi/agent/sessions",
    "QWEN_HOME": ".qwen",
    "QWEN_RUNTIME_DIR": ".qwen",
}
