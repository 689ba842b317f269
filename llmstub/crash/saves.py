"""Stopping a process just before each of its saves, with a seccomp filter. This needs Linux 5.5.

A filter belongs to the thread that installs it, and to every process which that thread starts. So a
thread of llmstub installs one, starts the command and ends. Each system call of the command that
could change a file then waits in the kernel until the listener here lets it go on. If llmstub dies,
the kernel closes the listener, and those calls fail rather than wait.

A call that would plainly change nothing is no save: a kill before it leaves the same state as a
kill before the next save. In doubt it is one, as that only costs a point.
"""

import ctypes
import os
import platform
import re
import select
import socket
import stat
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal, NamedTuple, TypeVar

from llmstub.core.errors import Unavailable

T = TypeVar("T")

# These are from linux/fcntl.h, linux/fs.h and linux/limits.h.
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR = -100, 0x100, 0x200
_RENAME_NOREPLACE = 1
_LONGEST_PATH = 4096
_FICLONE, _FICLONERANGE = 0x40049409, 0x4020940D


class _Call(NamedTuple):
    """The arguments that tell what a system call would change."""

    fd: int = _AT_FDCWD
    """The file's descriptor, or its folder's if there is a path too."""
    path: int = 0
    old_fd: int = _AT_FDCWD
    old_path: int = 0
    flags: int = 0
    size: int = 1
    length: int = 0
    mode: int = 0
    uid: int = -1
    gid: int = -1
    how: int = 0
    """Where the flags of openat2 are. A filter cannot read memory, so its reads wait too."""
    address: int = 0
    request: int = 0


class _Syscall(NamedTuple):
    x86_64: int
    aarch64: int | None
    action: Literal["write", "resize", "open", "make", "remove", "rename", "chmod", "chown", "mark"]
    parameters: str
    """In their order, as fields of ``_Call``. A ``_`` is one that does not matter."""
    implied_flags: int = 0

    def call(self, arguments: list[int]) -> _Call:
        named = dict(zip(self.parameters.split(), arguments, strict=False))
        named.pop("_", None)
        return _Call(**{"flags": self.implied_flags, **named})


_SYSCALLS = {
    "write": _Syscall(1, 64, "write", "fd _ size"),
    "writev": _Syscall(20, 66, "write", "fd _ size"),
    "pwrite64": _Syscall(18, 68, "write", "fd _ size"),
    "pwritev": _Syscall(296, 70, "write", "fd _ size"),
    "pwritev2": _Syscall(328, 287, "write", "fd _ size"),
    "sendfile": _Syscall(40, 71, "write", "fd _ _ size"),
    "copy_file_range": _Syscall(326, 285, "write", "_ _ fd _ size"),
    "splice": _Syscall(275, 76, "write", "_ _ fd _ size"),
    "fallocate": _Syscall(285, 47, "write", "fd"),
    "ioctl": _Syscall(16, 29, "write", "fd request"),
    "truncate": _Syscall(76, 45, "resize", "path length"),
    "ftruncate": _Syscall(77, 46, "resize", "fd length"),
    "creat": _Syscall(85, None, "open", "path", os.O_CREAT | os.O_TRUNC),
    "open": _Syscall(2, None, "open", "path flags"),
    "openat": _Syscall(257, 56, "open", "fd path flags"),
    "openat2": _Syscall(437, 437, "open", "fd path how"),
    "mkdir": _Syscall(83, None, "make", "path"),
    "mkdirat": _Syscall(258, 34, "make", "fd path"),
    "mknod": _Syscall(133, None, "make", "path"),
    "mknodat": _Syscall(259, 33, "make", "fd path"),
    "link": _Syscall(86, None, "make", "_ path"),
    "linkat": _Syscall(265, 37, "make", "_ _ fd path"),
    "symlink": _Syscall(88, None, "make", "_ path"),
    "symlinkat": _Syscall(266, 36, "make", "_ fd path"),
    "bind": _Syscall(49, 200, "make", "_ address length"),
    "unlink": _Syscall(87, None, "remove", "path"),
    "unlinkat": _Syscall(263, 35, "remove", "fd path flags"),
    "rmdir": _Syscall(84, None, "remove", "path", _AT_REMOVEDIR),
    "rename": _Syscall(82, None, "rename", "old_path path"),
    "renameat": _Syscall(264, 38, "rename", "old_fd old_path fd path"),
    "renameat2": _Syscall(316, 276, "rename", "old_fd old_path fd path flags"),
    "chmod": _Syscall(90, None, "chmod", "path mode"),
    "fchmod": _Syscall(91, 52, "chmod", "fd mode"),
    "fchmodat": _Syscall(268, 53, "chmod", "fd path mode"),
    "fchmodat2": _Syscall(452, 452, "chmod", "fd path mode flags"),
    "chown": _Syscall(92, None, "chown", "path uid gid"),
    "lchown": _Syscall(94, None, "chown", "path uid gid", _AT_SYMLINK_NOFOLLOW),
    "fchown": _Syscall(93, 55, "chown", "fd uid gid"),
    "fchownat": _Syscall(260, 54, "chown", "fd path uid gid flags"),
    "utime": _Syscall(132, None, "mark", "path"),
    "utimes": _Syscall(235, None, "mark", "path"),
    "futimesat": _Syscall(261, None, "mark", "fd path"),
    "utimensat": _Syscall(280, 88, "mark", "fd path _ flags"),
    "setxattr": _Syscall(188, 5, "mark", "path"),
    "lsetxattr": _Syscall(189, 6, "mark", "path", _AT_SYMLINK_NOFOLLOW),
    "fsetxattr": _Syscall(190, 7, "mark", "fd"),
    "setxattrat": _Syscall(463, 463, "mark", "fd path flags"),
    "removexattr": _Syscall(197, 14, "mark", "path"),
    "lremovexattr": _Syscall(198, 15, "mark", "path", _AT_SYMLINK_NOFOLLOW),
    "fremovexattr": _Syscall(199, 16, "mark", "fd"),
    "removexattrat": _Syscall(466, 466, "mark", "fd path flags"),
}
# For each machine, its AUDIT_ARCH value and the number of the seccomp call.
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}

# These are from linux/seccomp.h, linux/filter.h and linux/prctl.h.
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE_RECV = 1 << 5
_RET_ALLOW = 0x7FFF0000
_RET_USER_NOTIF = 0x7FC00000
_LOAD_WORD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_NOTIF_RECV, _NOTIF_SEND, _NOTIF_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_FLAG_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIF_ID_VALID = 0x80082102  # Its first number, which later kernels still accept.
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_INSTRUCTION = struct.Struct("HBBI")
_OWN_DESCRIPTORS = re.compile(r"^/(proc/self|proc/thread-self|dev)/fd/")


class CannotWatch(Unavailable):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"This system cannot stop a command at its saves: {why}.", "Use --saves 0."
        )


class SaveWatcher:
    """``on_save`` gets each save's path in ``folder`` and action, and says if it may go ahead."""

    def __init__(self, folder: str, on_save: Callable[[str, str], bool]) -> None:
        self._machine = platform.machine()
        if sys.platform != "linux" or self._machine not in _MACHINES or sys.maxsize < 2**32:
            raise CannotWatch("that needs Linux on x86-64 or arm64")
        self._prefix = os.path.join(os.path.realpath(folder), "")
        self.blind_spot = ""
        """Why some process's calls could not be read, as a clause. It is empty if all could."""
        self._on_save = on_save
        self._syscalls = {
            number: syscall
            for syscall in _SYSCALLS.values()
            if (number := getattr(syscall, self._machine)) is not None
        }
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._listener = -1
        self._held: list[int] = []
        self._deciding = threading.Lock()  # A release must not pass a save that is being held.
        self._thread = threading.Thread(target=self._listen, name="llmstub-saves", daemon=True)

    def start(self, start_command: Callable[[], T]) -> T:
        """Call a function that starts a process, so that this process is watched."""
        with ThreadPoolExecutor(1) as filtered:
            self._listener = filtered.submit(self._install).result()
            self._stop_reader, self._stop_writer = os.pipe()
            self._thread.start()
            return filtered.submit(start_command).result()

    def release(self) -> None:
        with self._deciding:
            while self._held:
                self._continue(self._held.pop(0))

    def close(self) -> None:
        if self._thread.is_alive():
            os.close(self._stop_writer)
            self._thread.join()
            os.close(self._stop_reader)
            os.close(self._listener)

    def _install(self) -> int:
        architecture, seccomp = _MACHINES[self._machine]
        rows = _filter(architecture, self._syscalls)
        code = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*row) for row in rows))
        program = struct.pack("HP", len(rows), ctypes.addressof(code))
        self._libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        # With the second flag, from Linux 5.19, no signal makes a waiting call fail with EINTR.
        for flags in (_NEW_LISTENER | _WAIT_KILLABLE_RECV, _NEW_LISTENER):
            arguments = map(ctypes.c_ulong, (seccomp, _SET_MODE_FILTER, flags))
            listener: int = self._libc.syscall(*arguments, program)
            if listener >= 0:
                # From Linux 6.6 this makes each wait several times shorter.
                self._ioctl(_NOTIF_SET_FLAGS, ctypes.c_ulong(_SYNC_WAKE_UP), listener)
                return listener
        raise CannotWatch(f"it refuses the seccomp filter ({os.strerror(ctypes.get_errno())})")

    def _ioctl(self, request: int, argument: object, listener: int | None = None) -> bool:
        listener = self._listener if listener is None else listener
        return bool(self._libc.ioctl(listener, ctypes.c_ulong(request), argument) == 0)

    def _listen(self) -> None:
        poller = select.poll()
        for descriptor in (self._listener, self._stop_reader):
            poller.register(descriptor, select.POLLIN)
        while self._stop_reader not in (ready := dict(poller.poll())):
            if not ready[self._listener] & select.POLLIN:
                poller.unregister(self._listener)  # Every process that had the filter has ended.
                continue
            buffer = ctypes.create_string_buffer(_NOTIFICATION.size)
            if not self._ioctl(_NOTIF_RECV, buffer):
                continue  # The process was killed meanwhile.
            notification, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer.raw)
            syscall = self._syscalls[number]
            try:
                path = self._saved_path(thread, syscall.action, syscall.call(arguments))
            except (OSError, OverflowError):
                path = None
                self._note_if_blind(thread, notification)
            with self._deciding:
                if path is None or self._on_save(path, syscall.action):
                    self._continue(notification)
                else:
                    self._held.append(notification)

    def _continue(self, notification: int) -> None:
        self._ioctl(_NOTIF_SEND, _RESPONSE.pack(notification, 0, 0, _FLAG_CONTINUE))

    def _note_if_blind(self, thread: int, notification: int) -> None:
        """A call is also unreadable if its arguments are bad, or its process has just died."""
        try:
            _read(thread, 0, 0)
        except OSError as error:
            if self._ioctl(_NOTIF_ID_VALID, struct.pack("=Q", notification)):
                self.blind_spot = (
                    f"the system does not let llmstub read one of its processes ({error.strerror}),"
                    " as happens when a process is not dumpable"
                )

    def _saved_path(self, thread: int, action: str, call: _Call) -> str | None:
        """The path within the folder that a call would change, if it would change one."""
        if call.how:
            call = call._replace(flags=int.from_bytes(_read(thread, call.how, 8), "little"))
        name = _socket_name(thread, call) if call.address else _read_name(thread, call.path)
        path = _resolve(thread, call.fd, name, _follows_links(action, call.flags))
        if action == "rename":
            old = _resolve(thread, call.old_fd, _read_name(thread, call.old_path), follow=False)
            is_refused = call.flags & _RENAME_NOREPLACE and os.path.lexists(path)
            if is_refused or old == path or not os.path.lexists(old):
                return None
            # A rename is named by its target, unless it leaves the folder.
            path = path if path.startswith(self._prefix) else old
        if not path.startswith(self._prefix):
            return None
        if name:
            status = os.lstat(path) if os.path.lexists(path) else None
        else:
            status = os.stat(_link(thread, call.fd))
            if not status.st_nlink:
                return None  # It was removed, or made with O_TMPFILE, so it dies with the process.
            path = _present_name(path, status)
        is_save = _changes(action, call, path, status) if status else _creates(action, call, path)
        return path.removeprefix(self._prefix) if is_save else None


def _filter(architecture: int, syscalls: dict[int, _Syscall]) -> list[tuple[int, int, int, int]]:
    """Rows of BPF: an operation, how many rows to skip if it holds and if not, and a value."""
    allow, notify = (_RETURN, 0, 0, _RET_ALLOW), (_RETURN, 0, 0, _RET_USER_NOTIF)

    def notify_if(argument: int, test: int, *values: int) -> list[tuple[int, int, int, int]]:
        tests = [row for value in values for row in ((test, 0, 1, value), notify)]
        return [(_LOAD_WORD, 0, 0, _ARGUMENTS_AT + 8 * argument), *tests, allow]

    rows = [
        (_LOAD_WORD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 1, 0, architecture),
        allow,
        (_LOAD_WORD, 0, 0, _NUMBER_AT),
    ]
    for number, syscall in syscalls.items():
        parameters, block = syscall.parameters.split(), [notify]
        if syscall.action == "open" and "flags" in parameters:
            block = notify_if(parameters.index("flags"), _JUMP_IF_SET, os.O_CREAT | os.O_TRUNC)
        elif "request" in parameters:
            block = notify_if(parameters.index("request"), _JUMP_IF_EQUAL, _FICLONE, _FICLONERANGE)
        rows += [(_JUMP_IF_EQUAL, 0, len(block), number), *block]
    return [*rows, allow]


# What a call would do


def _follows_links(action: str, flags: int) -> bool:
    """Whether it acts on what a symlink points to, if the last name of its path is one."""
    if action == "open":
        return not flags & (os.O_EXCL | os.O_NOFOLLOW)
    return action not in ("make", "remove", "rename") and not flags & _AT_SYMLINK_NOFOLLOW


def _creates(action: str, call: _Call, path: str) -> bool:
    """Whether it makes a file that is not there."""
    may_create = call.flags & os.O_CREAT if action == "open" else action in ("make", "rename")
    return bool(may_create) and os.path.isdir(os.path.dirname(path))


def _changes(action: str, call: _Call, path: str, status: os.stat_result) -> bool:
    """Whether it changes a file that is there."""
    is_regular = stat.S_ISREG(status.st_mode)
    match action:
        case "write":
            return is_regular and call.size > 0
        case "resize":
            return is_regular and call.length != status.st_size
        case "open":
            is_refused = call.flags & os.O_CREAT and call.flags & os.O_EXCL
            truncates = bool(call.flags & os.O_TRUNC) and not is_refused
            return truncates and is_regular and status.st_size > 0
        case "make":
            return False
        case "remove" if stat.S_ISDIR(status.st_mode):
            return bool(call.flags & _AT_REMOVEDIR) and _is_empty(path)
        case "remove":
            return not call.flags & _AT_REMOVEDIR
        case "chmod":
            return call.mode & 0o7777 != stat.S_IMODE(status.st_mode)
        case "chown":
            owners = ((call.uid, status.st_uid), (call.gid, status.st_gid))
            return any(ctypes.c_int(new).value != -1 and new != old for new, old in owners)
    return True


def _is_empty(folder: str) -> bool:
    """One that cannot be listed may be."""
    with suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return True


# Reading a waiting thread


def _resolve(thread: int, descriptor: int, name: str, follow: bool) -> str:
    """The real path of a name as a thread sees it, or with no name that of the descriptor."""
    if not name:
        return os.readlink(_link(thread, descriptor))
    name = _OWN_DESCRIPTORS.sub(f"/proc/{thread}/fd/", name)
    if not os.path.isabs(name):
        name = os.path.join(os.readlink(_link(thread, descriptor)), name)
    if follow:
        return os.path.realpath(name)
    folder, last = os.path.split(name.rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(folder), last))


def _link(thread: int, descriptor: int) -> str:
    descriptor = ctypes.c_int(descriptor).value
    return f"/proc/{thread}/cwd" if descriptor == _AT_FDCWD else f"/proc/{thread}/fd/{descriptor}"


def _present_name(path: str, status: os.stat_result) -> str:
    """A descriptor keeps the name that it was opened by, though only a later link may be left."""
    if not path.endswith(" (deleted)"):
        return path
    with suppress(OSError), os.scandir(os.path.dirname(path)) as entries:
        return min((each.path for each in entries if each.inode() == status.st_ino), default=path)
    return path


def _socket_name(thread: int, call: _Call) -> str:
    """It is empty unless the address is a file's."""
    address = _read(thread, call.address, min(call.length, _LONGEST_PATH))
    is_local = int.from_bytes(address[:2], "little") == socket.AF_UNIX
    return os.fsdecode(address[2:].partition(b"\0")[0]) if is_local else ""


def _read_name(thread: int, address: int) -> str:
    if not address:
        return ""
    return os.fsdecode(_read(thread, address, _LONGEST_PATH).partition(b"\0")[0])


def _read(thread: int, address: int, size: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
