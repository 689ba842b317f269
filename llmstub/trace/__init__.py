"""The one model of a run, read from its log, and the questions that are asked of it."""
