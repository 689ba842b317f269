"""Python's garbage collector, in a process that does nothing but run llmstub."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

# By default it looks for cycles after 700 new objects, which one parsed request can exceed.
_NEW_OBJECTS = 10_000


def collect_less_often() -> None:
    """Parsed requests and logs make many objects but few cycles, so most collections are wasted."""
    gc.set_threshold(_NEW_OBJECTS)
    atexit.register(gc.freeze)  # The last collection is wasted too.


@contextmanager
def importing() -> Iterator[None]:
    """What imports make lasts as long as the process, so no collection need ever search it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
