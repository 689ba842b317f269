description: Gemini CLI runs one tool, then two at once.
steps:
  - reasoning: First a.
    reply: Writing a.
    tool: run_shell_command
    args: {command: echo one >> a.txt && $LLMSTUB_BIN effect write-a}
  - reply: Writing b and c.
    tools:
      - {tool: write_file, args: {file_path: b.txt, content: "two\n"}}
      - {tool: run_shell_command, args: {command: echo three >> c.txt}}
  - reply: Done.
side_calls: true  # Its router asks which model to use.
