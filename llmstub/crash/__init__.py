"""``llmstub crashtest``: kill an agent at every step, start it again, and judge what it sends."""
