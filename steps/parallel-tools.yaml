description: Two tool calls in one turn. The agent must send a result for each.
strict: true
steps:
  - reasoning: The two cities can be looked up at the same time.
    tools:
      - {tool: get_weather, args: {city: Oslo}}
      - {tool: get_weather, args: {city: Lima}}
  - finish: Lima is the warmer of the two.
    expect: {role: tool, latest: true}
