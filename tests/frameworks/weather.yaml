steps:
  - {tool: weather, args: {city: Oslo}}
  - reply: All is sunny.
effects: {}  # Looking up the weather changes nothing.
