"""A relay in this process, before a stub that only keeps its commits and can hold them."""

import asyncio
import select
import threading
from contextlib import contextmanager

import uvloop
from helpers import PATIENCE


class Relayed:
    def __init__(self, loop):
        self._loop = loop
        self.commits = []
        self.holds = False
        """Whether a commit is held until its client leaves."""

    async def take_commit(self, commit, peer):
        self.commits.append(commit)
        if self.holds:
            await asyncio.wait([peer.departure])
        return not self.holds

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    def settle(self):
        self.wait(self.relay.settle(2 * PATIENCE))

    def taken(self):
        """The statements of the commits since it was last asked."""
        commits, self.commits = self.commits, []
        return [commit.statement for commit in commits]


@contextmanager
def relayed(kind, url):
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    stub = Relayed(loop)
    stub.relay = kind("STORE", url, stub)
    try:
        stub.url = stub.wait(stub.relay.start())
        yield stub
    finally:
        stub.wait(stub.relay.close())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def has_heard(connection):
    return bool(select.select([connection], [], [], 0)[0])
