"""Every stated limit. docs/limits.md says what happens past each."""

MB = 1024 * 1024

HEAD_BYTES = 256 * 1024
BODY_MB = 64
BODY_DEPTH = 254  # orjson writes no deeper, and jq 1.6 still reads the line around such a body.
LARGE_BODY = 2 * MB  # Parsing a larger one may use up a small container's memory.
BINARY_BYTES = MB  # The log keeps this much of a body that is not text.
SCRIPT_BYTES = 16 * MB
SCRIPT_DEPTH = 100
ALIAS_VALUES = 1_000_000  # YAML aliases may add this many values to a file.
STUBS = 1000
CALLS = 1000  # `run` stops a command after this many, and so does `crashtest` at each point.
CHOICES = 128
PARALLEL_CALLS = 512
EMBEDDING_INPUTS = 2048
EMBEDDING_DIMENSIONS = 8192
SECONDS = 10_000_000
SCHEMA_BYTES = MB
SCHEMA_STEPS = 20_000  # This many keywords of a request's schema are evaluated for one value.
SCHEMA_SECONDS = 1
EFFECT_BYTES = 64 * 1024
REGEX_SECONDS = 2
LIVE_CALLS = 2000  # The live page opens with this many of the latest calls.
