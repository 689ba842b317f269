description: The first call is too long for the model. The agent should shorten its history and go on.
steps:
  - error: context_length
  - finish: The second call fitted.
