description: Send nothing for five minutes, so that a call keeps whatever the agent holds for it.
steps:
  - hang: 300
