description: >-
  Codex's default model reaches its tools through exec, which takes JavaScript.
  It asks for one call at a time.
steps:
  - reasoning: First a.
    reply: Writing a.
    tool: exec
    args: 'text(await tools.exec_command({cmd: "echo one >> a.txt && $LLMSTUB_BIN effect write-a"}))'
  - reply: Writing b and c.
    tool: exec
    args: |
      text(await tools.apply_patch("*** Begin Patch\n*** Add File: b.txt\n+two\n*** End Patch\n"))
      text(await tools.exec_command({cmd: "echo three >> c.txt"}))
  - reply: Done.
