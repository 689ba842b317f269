"""The neutral words: conversation, answer, kinds and MATCH. No I/O and no provider."""
