description: pi runs one tool, then two at once. It makes no side calls.
steps:
  - reasoning: First a.
    reply: Writing a.
    tool: bash
    args: {command: echo one >> a.txt && $LLMSTUB_BIN effect write-a}
  - reply: Writing b and c.
    tools:
      - {tool: write, args: {path: b.txt, content: "two\n"}}
      - {tool: bash, args: {command: echo three >> c.txt}}
  - reply: Done.
