"""Which system calls are saves, on real processes."""

import platform
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from helpers import PATIENCE, codes

from llmstub.crash.saves import SaveWatcher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has seccomp.")

AGENT = Path(__file__).with_name("known_agents.py")
CORRECT = shlex.join([sys.executable, "-S", str(AGENT), "IdempotencyKey"])

# Each case gets a folder of its own.
PLAYER = """
import ctypes, fcntl, socket, struct, sys
from contextlib import suppress
from os import *
libc = ctypes.CDLL(None)
top, outside = getcwd(), sys.argv[1].encode()
for number, case in enumerate(sys.argv[2:]):
    chdir(f"{top}/{number}")
    fd, source, sub = open("full", O_RDWR), open("full", O_RDONLY), open("sub", O_RDONLY)
    with suppress(OSError):
        exec(case)
"""
CASES = {
    "write(fd, b'a'); writev(fd, [b'a']); pwrite(fd, b'a', 0); write(fd, b'')": "full full full",
    "pwritev(fd, [b'a'], 0); pwritev(fd, [b'a'], 0, RWF_DSYNC)": "full full",
    "sendfile(fd, source, 0, 1); copy_file_range(source, fd, 1, 0, 2)": "full full",
    "r, w = pipe(); write(w, b'a'); splice(r, fd, 1)": "full",
    "posix_fallocate(fd, 0, 9)": "full",
    "fcntl.ioctl(fd, 0x40049409, source)": "full",
    "fcntl.ioctl(fd, 0x4020940D, bytes(32))": "full",
    "fcntl.ioctl(fd, 0x541B, bytes(4))": "",
    "truncate('to_full', 1); ftruncate(fd, 1); ftruncate(fd, 0)": "full full",
    "open('new', O_CREAT); open('new', O_CREAT | O_TRUNC); open('full', O_CREAT)": "new",
    "open('to_full', O_WRONLY | O_TRUNC); open('dangling', O_CREAT)": "full missing",
    "open('new', O_CREAT, dir_fd=sub); open('to_sub/../b', O_CREAT)": "sub/new b",
    "open(f'/proc/self/fd/{fd}', O_WRONLY | O_TRUNC)": "full",
    "open('full', O_CREAT | O_EXCL | O_TRUNC)": "",
    "open('dangling', O_CREAT | O_EXCL)": "",
    "open('missing', O_TRUNC)": "",
    "open('missing/new', O_CREAT)": "",
    "write(open('to_outside/new', O_CREAT | O_WRONLY), b'a')": "",
    "libc.creat(b'new', 0o600); libc.creat(b'full', 0o600)": "new full",
    "libc.syscall(437, sub, b'new', struct.pack('3Q', O_CREAT, 0, 0), 24)": "sub/new",
    "libc.syscall(437, -100, b'full', bytes(24), 24)": "",
    "mkdir('new/'); mkdir('new', dir_fd=sub); mkdir('sub')": "new sub/new",
    "mkfifo('new'); write(open('new', O_RDWR), b'a')": "new",
    "link('full', 'a'); link('full', 'a', dst_dir_fd=sub)": "a sub/a",
    "symlink('x', 'a'); symlink('x', 'a', dir_fd=sub); symlink('x', 'dangling')": "a sub/a",
    "socket.socket(socket.AF_UNIX).bind('a'); socket.socket().bind(('127.0.0.1', 0))": "a",
    "unlink('to_full'); unlink('../full', dir_fd=sub); unlink('full')": "to_full full",
    "libc.unlink(b'sub'); libc.rmdir(b'full'); libc.rmdir(b'.'); rmdir('sub/')": "sub",
    "rmdir('../sub', dir_fd=sub)": "sub",
    "rename('full', 'a'); rename('a', 'b', dst_dir_fd=sub); rename('a', 'c')": "a sub/b",
    "rename('full', outside + b'/a'); rename(outside + b'/a', 'b')": "full b",
    "libc.renameat2(-100, b'full', sub, b'a', 1); libc.renameat2(sub, b'a', sub, b'.', 1)": "sub/a",
    "chmod('to_full', 0o700); fchmod(fd, 0o700); fchmod(fd, 0o600)": "full full",
    "chmod('../full', 0o700, dir_fd=sub); libc.syscall(452, -100, b'sub', 0o711, 0)": "full sub",
    "fchown(fd, getuid(), -1); lchown('to_full', getuid() + 1, -1)": "to_full",
    "utime(fd); utime('to_full'); utime('to_full', follow_symlinks=False)": "full full to_full",
    "libc.fsetxattr(fd, b'user.a', b'a', 1, 0); removexattr('full', 'user.a')": "full full",
    "unlink('full'); write(fd, b'a')": "full",
    "link('full', 'a'); unlink('full'); write(fd, b'a')": "a full a",
    "t = open('.', O_TMPFILE | O_RDWR); write(t, b'a');"
    "link(f'/proc/self/fd/{t}', 'a', dst_dir_fd=sub, follow_symlinks=True)": "sub/a",
    "libc.write(999, b'a', 1); libc.mkdir(ctypes.c_void_p(8), 0); libc.mkdir(None, 0)": "",
}
if platform.machine() == "x86_64":
    CASES["libc.syscall(2, b'a', O_CREAT, 0); libc.syscall(133, b'b', 0, 0)"] = "a b"


def watch(folder, command):
    """Run a command to its end. Returns its saves and the watcher's blind spot."""
    saves = []
    watcher = SaveWatcher(str(folder), lambda path, action: saves.append(path) or True)
    try:
        watcher.start(lambda: subprocess.run(command, cwd=folder, timeout=PATIENCE, check=True))
    finally:
        watcher.close()
    return saves, watcher.blind_spot


def test_each_system_call_gives_exactly_its_saves(tmp_path):
    links = {"to_full": "full", "to_sub": "sub", "dangling": "missing", "to_outside": tmp_path}
    for number in range(len(CASES)):
        folder = tmp_path / "work" / str(number)
        (folder / "sub").mkdir(parents=True)
        (folder / "full").write_text("full")
        for name, target in links.items():
            (folder / name).symlink_to(target)
    (tmp_path / "link").symlink_to("work")
    saves, blind_spot = watch(tmp_path / "link", [sys.executable, "-Sc", PLAYER, tmp_path, *CASES])
    found = {case: [] for case in CASES}
    for save in saves:
        number, _, path = save.partition("/")
        found[list(CASES)[int(number)]].append(path)
    assert {case: " ".join(paths) for case, paths in found.items()} == CASES
    assert not blind_spot


def test_opening_a_file_to_read_it_does_not_wait_for_the_watcher(tmp_path):
    """Once the watcher is closed, each call that would wait for it fails."""
    code = """
import os
os.read(0, 1)
os.open("/dev/null", os.O_RDWR)
try:
    os.open("/dev/null", os.O_CREAT)
except OSError:
    os._exit(7)
"""
    watcher = SaveWatcher(str(tmp_path), lambda path, action: True)
    command = [sys.executable, "-BSc", code]
    with watcher.start(lambda: subprocess.Popen(command, stdin=subprocess.PIPE)) as process:
        watcher.close()
    assert process.returncode == 7


WITHOUT_PRIVILEGES = """
import ctypes, os, struct, subprocess, sys
from llmstub.crash.saves import SaveWatcher
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)  # No child of root gets the capabilities back.
assert libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)) == 0
for code in sys.argv[1:]:
    saves = []
    watcher = SaveWatcher(".", lambda path, action: saves.append(path) or True)
    watcher.start(lambda: subprocess.run([sys.executable, "-Sc", code]))
    watcher.close()
    print(saves[:1], watcher.blind_spot)
"""


def test_a_process_that_is_not_dumpable_is_a_blind_spot_and_one_that_dies_is_not(tmp_path):
    hidden = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.mkdir('a')"
    dying = """
import os, signal
os.mkdir("b")
for _ in range(30):
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        while True:
            os.utime("b")
    os.waitpid(child, 0)
"""
    command = [sys.executable, "-c", WITHOUT_PRIVILEGES, hidden, dying]
    said = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=PATIENCE).splitlines()
    assert said[0].startswith("[] the system does not let llmstub read one of its processes")
    assert said[1] == "['b'] "


def test_a_save_that_is_held_during_the_release_goes_ahead(tmp_path):
    def hold_while_releasing(path, action):
        releasing = threading.Thread(target=watcher.release)
        releasing.start()
        releasing.join(0.1)
        return False

    watcher = SaveWatcher(str(tmp_path), hold_while_releasing)
    process = watcher.start(lambda: subprocess.Popen(["sh", "-c", "echo > a"], cwd=tmp_path))
    try:
        assert process.wait(5) == 0
    finally:
        process.kill()
        process.wait()
        watcher.close()


@pytest.mark.slow
@pytest.mark.parametrize("make", ["touch target", "mkdir target", "ln -s . target"])
def test_a_pointer_that_is_written_before_its_target_is_found(cli, make):
    def failures(saving, code):
        script = f"""(
            cd "$LLMSTUB_WORKDIR"
            [ -s pointer ] || {{ {saving}; }}
            [ -e "$(cat pointer)" ]
        ) && exec {CORRECT}"""
        flags = ["--saves", "all", "--saves-in", "pointer", "--saves-in", "target"]
        done = cli.inline(
            "crashtest", "--step", "reply:a", *flags, "--", "sh", "-c", script, code=code
        )
        return {p["at"]: codes(p["findings"])[0] for p in done.json["points"] if not p["ok"]}

    point = "echo target > pointer"
    assert failures(f"{point}; {make}", 1) == {"start:saving:target#1": "exit_failed"}
    assert failures(f"[ -e target ] || {make}; {point}", 0) == {}


def test_a_named_pipe_in_the_folder_is_not_searched_for_answers(cli):
    script = f'mkfifo "$LLMSTUB_WORKDIR/pipe"; exec {CORRECT}'
    flags = ["--step", "reply:a", "--at", "start:saving:pipe#1"]
    assert cli.inline("crashtest", *flags, "--", "sh", "-c", script).json["points"][0]["ok"]
