"""Time that a user's test cannot freeze or patch.

llmstub often runs inside a test that uses freezegun or patches ``time.sleep`` and
``asyncio.sleep``. Its timeouts must still pass, and the test's mocks must not count its waits.
"""

import threading
import time
from collections.abc import Iterator
from functools import lru_cache

_HAS_SYSTEM_CLOCKS = hasattr(time, "clock_gettime")


def monotonic() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC) if _HAS_SYSTEM_CLOCKS else time.monotonic()


def now() -> float:
    return time.clock_gettime(time.CLOCK_REALTIME) if _HAS_SYSTEM_CLOCKS else time.time()


@lru_cache(maxsize=1)
def timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def sleep(seconds: float) -> None:
    threading.Event().wait(seconds)


def backoff(timeout: float) -> Iterator[float]:
    """How long to sleep before each further poll, until the time is up."""
    deadline = monotonic() + timeout
    pause = 0.002
    while (left := deadline - monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, 0.05)
