"""A stub's request log: writing it, reading it, and the questions asked of it.

The reading side loads no dialect, orjson or pydantic until a question needs one, because
``sink read`` runs in shell loops.
"""
