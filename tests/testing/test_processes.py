"""Killing a command with all that it started."""

import fcntl
import os
import subprocess
import sys

from llmstub.testing.processes import ProcessTree

# The kernel frees a process's memory before it closes its files, so this one is slow to let go.
LARGE = """
import fcntl, mmap, signal, sys, threading
fcntl.flock(lock := open(sys.argv[1], "w"), fcntl.LOCK_EX)
memory = mmap.mmap(-1, 500 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
for _ in range(4):
    threading.Thread(target=signal.pause).start()
print(flush=True)
signal.pause()
"""


def test_a_killed_tree_holds_no_file_or_socket(tmp_path):
    path = tmp_path / "lock"
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", LARGE, str(path)]
    tree = ProcessTree(command, dict(os.environ), stdout=subprocess.PIPE, start_new_session=True)
    with tree.process:
        assert tree.process.stdout.readline()
        tree.kill()
        with open(path) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
