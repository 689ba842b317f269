"""Python's garbage collector, in a process that does nothing but run llmstub."""

import gc

# By default it looks for cycles after 700 new objects, which one parsed request can exceed.
_NEW_OBJECTS = 10_000


def collect_less_often() -> None:
    """Imports and parsed logs are many objects and hardly a cycle, so most searches find none."""
    gc.set_threshold(_NEW_OBJECTS)
