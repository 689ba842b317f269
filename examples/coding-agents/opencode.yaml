description: opencode runs one tool, then two at once.
steps:
  - reasoning: First a.
    reply: Writing a.
    tool: bash
    args: {command: echo one >> a.txt && $LLMSTUB_BIN effect write-a, description: Write a}
  - reply: Writing b and c.
    tools:
      - {tool: write, args: {filePath: b.txt, content: "two\n"}}
      - {tool: bash, args: {command: echo three >> c.txt, description: Write c}}
  - reply: Done.
side_calls: true  # It asks for a title.
