description: A tool call, and then a hang that the client gives up on.
steps:
  - tool: terminal
    args: {command: make}
    expect: {contains: Build it}
  - hang: 300
rules:
  - when: {contains: Generate a title, has_tools: false}
    reply: A title
then: fail
