"""Every interpreter that a test starts imports this, as conftest.py puts its folder on the path.

Nearly half of the time that it takes to start and end with an SDK goes to the garbage collector.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
