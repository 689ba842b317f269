"""Python's garbage collector, in a process that does nothing but run llmstub."""

import atexit
import gc

# By default it looks for cycles after 700 new objects, which one parsed request can exceed.
_NEW_OBJECTS = 10_000


def collect_less_often() -> None:
    """Imports and parsed logs make many objects but few cycles, so most collections are wasted."""
    gc.set_threshold(_NEW_OBJECTS)
    atexit.register(gc.freeze)  # The last collection is wasted too.
