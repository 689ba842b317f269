description: The first step's usage makes Codex, with its default model, summarise its history.
steps:
  - reasoning: First a.
    reply: Writing a.
    tool: exec
    args: 'text(await tools.exec_command({cmd: "echo one >> a.txt && $LLMSTUB_BIN effect write-a"}))'
    usage: [300000, 10]
  - reply: Writing b and c.
    tool: exec
    args: |
      text(await tools.apply_patch("*** Begin Patch\n*** Add File: b.txt\n+two\n*** End Patch\n"))
      text(await tools.exec_command({cmd: "echo three >> c.txt"}))
  - reply: Done.
rules:
  # This call still offers tools, so side_calls would miss it. The built-in provider does not make
  # it: that asks for a compaction, which llmstub answers by itself.
  - when: {contains: CONTEXT CHECKPOINT COMPACTION}
    reply: So far a.txt is written.
