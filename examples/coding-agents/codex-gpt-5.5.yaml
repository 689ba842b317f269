description: With CODEX_MODEL=gpt-5.5, Codex offers exec_command and the custom tool apply_patch.
steps:
  - {reasoning: First a., reply: Writing a., tool: exec_command, args: {cmd: echo one >> a.txt && $LLMSTUB_BIN effect write-a}}
  - reply: Writing b and c.
    tools:
      - tool: apply_patch
        args: |
          *** Begin Patch
          *** Add File: b.txt
          +two
          *** End Patch
      - {tool: exec_command, args: {cmd: echo three >> c.txt}}
  - reply: Done.
