description: Start a long tool call, so that the agent can be killed inside it; finish once it is back.
steps:
  - tool: terminal
    args: {command: sleep 300}
  - finish: QA_F31_RESUMED
