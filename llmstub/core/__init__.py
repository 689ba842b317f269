"""Types and helpers that belong to no provider: conversations, answers, matches and errors."""
