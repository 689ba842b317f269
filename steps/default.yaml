description: Answer every call with the same text.
allow: [script_unplayed]
steps:
  - reply: stub reply
