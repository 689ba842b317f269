description: Tool arguments that are cut off, then empty. Each call still needs a result that says so.
steps:
  - {tool: terminal, args: '{"command": "ls /tm'}
  - {tool: terminal, args: '', expect: {role: tool, latest: true}}
  - {finish: Both broken calls were answered., expect: {role: tool, latest: true}}
