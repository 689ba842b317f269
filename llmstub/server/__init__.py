"""The ASGI app and the process around it.

The way of one call: ``incoming`` reads it, ``decide`` picks a step and ``plan`` says what to send,
all without I/O; ``hosted`` logs it; only then ``deliver`` sends a byte.
"""
