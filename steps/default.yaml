description: Answer every call with the same text.
steps:
  - reply: stub reply
