"""Throwaway PostgreSQL and Redis servers, each on a loopback port of its own.

The programs are those on PATH, or where Debian puts them.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

from helpers import until

PASSWORD = "hunter2-of-the-store"


@contextmanager
def postgres(access="host all all 127.0.0.1/32 scram-sha-256"):
    """Yields the URL of a superuser. `access` is the text of pg_hba.conf."""
    initdb = Path(program("initdb")).resolve()
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        owner = unprivileged()
        Path(folder, "password").write_text(PASSWORD)
        os.chmod(folder, 0o777)
        create = [initdb, "-D", "data", "-U", "agent", "--pwfile", "password", "--no-sync"]
        create += ["--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C"]
        subprocess.run([*owner, *create], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        Path(folder, "data/pg_hba.conf").write_text(access + "\n")
        serve = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port]
        serve += ["-k", "", "-F"]  # No Unix socket, and no fsync.
        with _serving([*owner, *serve], folder, "ready to accept connections", signal.SIGQUIT):
            yield f"postgresql://agent:{PASSWORD}@127.0.0.1:{port}/postgres"


@contextmanager
def redis(*options):
    """Yields its URL. The options go to redis-server."""
    port = free_port()
    serve = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    serve += ["--requirepass", PASSWORD, *options]
    with (
        tempfile.TemporaryDirectory(prefix="redis-") as folder,
        _serving(serve, folder, "Ready to accept connections", signal.SIGKILL),
    ):
        yield f"redis://:{PASSWORD}@127.0.0.1:{port}/0"


def program(name):
    path = os.pathsep.join([os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin")])
    found = shutil.which(name, path=path)
    assert found, f"{name} is not installed. .ci/run shows how to get it."
    return found


def unprivileged():
    """PostgreSQL refuses to run as root.

    In a user namespace it has another id, yet still reaches a private temporary folder. That also
    works under scripts/isolated, where root may be the only user.
    """
    return ["unshare", "--map-user=1", "--map-group=1"] if os.geteuid() == 0 else []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextmanager
def _serving(command, folder, ready, stop):
    log = Path(folder, "log")
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server,
    ):
        try:
            until(lambda: ready in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield
        finally:
            server.send_signal(stop)
