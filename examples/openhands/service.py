"""Starts the OpenHands agent server for `llmstub crashtest --service`. See client.py."""

import os
import sys
import tempfile

from server import OFFLINE

os.chdir(os.environ["LLMSTUB_WORKDIR"])  # It keeps its conversations in the current folder.
os.environ.update(OFFLINE, OH_SECRET_KEY="llmstub-test-1")
# Its tmux must not be yours or another point's. The work folder's path is too long for a socket.
os.environ["TMUX_TMPDIR"] = tempfile.mkdtemp(prefix="oh-")
address = ["--host", "127.0.0.1", "--port", os.environ["LLMSTUB_SERVICE_PORT"]]
os.execv(sys.executable, [sys.executable, "-m", "openhands.agent_server", *address])
