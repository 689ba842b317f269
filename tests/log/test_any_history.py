"""Whatever befalls a stub and its log, no assertion passes that what was sent would fail."""

import os
import resource
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import CHAT, Cli, chat, send
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")

serving = precondition(lambda self: self.server)
has_log = precondition(lambda self: self.cli.log().exists())


class StubAndModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        folder = self.cleanup.enter_context(tempfile.TemporaryDirectory())
        self.cli = self.cleanup.enter_context(Cli(Path(folder)))
        self.server = self.cli.serve("--quiet", "--step", "reply:a")
        self.sent = 0
        self.has_problem = self.is_damaged = False

    def teardown(self):
        self.cleanup.close()

    @serving
    @rule(is_valid=st.booleans())
    def call(self, is_valid):
        if is_valid:
            chat(self.server, "secret")
        else:
            send(self.server.url + CHAT, {"secret": "secret"})
        self.sent += 1
        self.has_problem |= not is_valid

    @serving
    @rule()
    def call_on_a_full_disk(self):
        pid, unlimited = self.server.process.pid, resource.RLIM_INFINITY
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (200, unlimited))
        assert chat(self.server, "secret").status == 507
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        self.sent += 1
        self.has_problem = self.is_damaged = True

    @serving
    @rule()
    def swap(self):
        self.cli.inline("load", "--step", "reply:b")

    @serving
    @rule(is_kill=st.booleans())
    def end(self, is_kill):
        if is_kill:
            self.server.process.kill()
        else:
            self.cli.inline("stop")
        self.server.process.wait()
        self.server = None

    @precondition(lambda self: not self.server)
    @rule()
    def resume(self):
        self.server = self.cli.serve("--quiet", "--resume")

    @has_log
    @rule(share=st.sampled_from([None, 0, 0.5]))
    def lose_lines(self, share):
        if share is None:
            self.cli.log().unlink()
        else:
            os.truncate(self.cli.log(), int(share * self.cli.log().stat().st_size))
        self.is_damaged = True

    def passes(self, *words):
        return self.cli.inline("sink", *words, code=None).code == 0

    @invariant()
    def no_wrong_pass(self):
        read = ("read", "--contains", "secret")
        assert not (self.sent and self.passes(*read, "--expect-max", self.sent - 1))
        assert not self.passes(*read, "--expect-min", self.sent + 1, "--since", "all")
        assert not (self.has_problem and self.passes("check", "--allow-empty"))

    @precondition(lambda self: not self.is_damaged)
    @invariant()
    def no_wrong_failure(self):
        assert self.passes("read", "--expect-min", self.sent, "--since", "all")
        assert self.passes("read", "--expect-max", self.sent)
        assert self.has_problem or self.passes("check", "--allow-empty")


TestStubAndModel = StubAndModel.TestCase
TestStubAndModel.settings = settings(
    max_examples=settings().max_examples // 5, stateful_step_count=20
)
