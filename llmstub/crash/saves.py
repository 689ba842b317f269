"""Stopping a process just before each of its saves, with a seccomp filter. This needs Linux 5.5.

A filter belongs to the thread that installs it, and to every process which that thread starts. So a
thread of llmstub installs one, starts the command and ends. Each write, rename, truncation and
removal of the command then waits in the kernel until the listener here lets it go on. If llmstub
dies, the kernel closes the listener, and those calls fail rather than wait.
"""

import ctypes
import os
import platform
import select
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from llmstub.core.errors import Unavailable

T = TypeVar("T")


class _Syscall(NamedTuple):
    x86_64: int | None
    aarch64: int | None
    descriptor: int | None
    """The argument that holds the file's descriptor, or its folder's if there is a path too."""
    path: int | None = None


# A rename is named by its target.
_SYSCALLS = {
    "write": _Syscall(1, 64, 0),
    "writev": _Syscall(20, 66, 0),
    "pwrite64": _Syscall(18, 68, 0),
    "pwritev": _Syscall(296, 70, 0),
    "pwritev2": _Syscall(328, 287, 0),
    "sendfile": _Syscall(40, 71, 0),
    "copy_file_range": _Syscall(326, 285, 2),
    "ftruncate": _Syscall(77, 46, 0),
    "truncate": _Syscall(76, 45, None, 0),
    "rename": _Syscall(82, None, None, 1),
    "renameat": _Syscall(264, 38, 2, 3),
    "renameat2": _Syscall(316, 276, 2, 3),
    "unlink": _Syscall(87, None, None, 0),
    "unlinkat": _Syscall(263, 35, 0, 1),
}
# For each machine, its AUDIT_ARCH value and the number of the seccomp call.
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}

# These are from linux/seccomp.h, linux/filter.h, linux/prctl.h and fcntl.h.
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE_RECV = 1 << 5
_RET_ALLOW = 0x7FFF0000
_RET_USER_NOTIF = 0x7FC00000
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NOTIF_RECV, _NOTIF_SEND, _NOTIF_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_FLAG_CONTINUE = _SYNC_WAKE_UP = 1
_AT_FDCWD = -100
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")


class CannotWatch(Unavailable):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"This system cannot stop a command at its saves: {why}.", "Use --saves 0."
        )


class SaveWatcher:
    """``on_save`` gets the path of each save in ``folder``, and says whether it may go ahead."""

    def __init__(self, folder: str, on_save: Callable[[str], bool]) -> None:
        self._machine = platform.machine()
        if sys.platform != "linux" or self._machine not in _MACHINES or sys.maxsize < 2**32:
            raise CannotWatch("that needs Linux on x86-64 or arm64")
        self._prefix = os.path.join(folder, "")
        self._on_save = on_save
        self._syscalls = {
            number: (name, syscall)
            for name, syscall in _SYSCALLS.items()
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
        total = len(self._syscalls)
        rows = [
            (_LOAD_WORD, 0, 0, 4),
            (_JUMP_IF_EQUAL, 0, total + 1, architecture),
            (_LOAD_WORD, 0, 0, 0),
        ]
        rows += [
            (_JUMP_IF_EQUAL, total - index, 0, number)
            for index, number in enumerate(self._syscalls)
        ]
        rows += [(_RETURN, 0, 0, _RET_ALLOW), (_RETURN, 0, 0, _RET_USER_NOTIF)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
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
            path = self._saved_path(thread, number, arguments)
            with self._deciding:
                if path is None or self._on_save(path):
                    self._continue(notification)
                else:
                    self._held.append(notification)

    def _continue(self, notification: int) -> None:
        self._ioctl(_NOTIF_SEND, _RESPONSE.pack(notification, 0, 0, _FLAG_CONTINUE))

    def _saved_path(self, thread: int, number: int, arguments: list[int]) -> str | None:
        """The path within the folder that a call would change, if it would change one."""
        name, syscall = self._syscalls[number]
        descriptor = _AT_FDCWD
        if syscall.descriptor is not None:
            descriptor = ctypes.c_int(arguments[syscall.descriptor]).value
        link = f"/proc/{thread}/fd/{descriptor}"
        if descriptor == _AT_FDCWD:
            link = f"/proc/{thread}/cwd"
        with suppress(OSError, OverflowError):
            if syscall.path is None:
                path = os.readlink(link)
            else:
                folder, file = os.path.split(_read_string(thread, arguments[syscall.path]))
                path = os.path.join(os.path.realpath(os.path.join(link, folder)), file)
            may_be_new = name.startswith("rename")
            if path.startswith(self._prefix) and (may_be_new or os.path.lexists(path)):
                return path.removeprefix(self._prefix)
        return None


def _read_string(thread: int, address: int) -> str:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])
