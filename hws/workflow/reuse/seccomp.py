"""Makes Linux hand this process's system calls on paths to a listener. See seccomp_unotify(2).

The filter needs no privilege. Threads and children inherit it, and it cannot be removed.
"""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

from hws.workflow.fingerprints import files
from hws.workflow.reuse import tracer

_SECCOMP = {"x86_64": 317, "aarch64": 277}
_IO_URING_SETUP = 425
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_ALL_THREADS, _NO_SLOW_MITIGATION, _NEW_LISTENER, _ESRCH_FOR_THREADS, _WAIT_KILLABLE = 1, 4, 8, 16, 32
_FLAGS = _NO_SLOW_MITIGATION | _NEW_LISTENER | _ESRCH_FOR_THREADS
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
#: Offsets in the kernel's description of a call.
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_AT_EMPTY_PATH = 0x1000

#: The operation, how many instructions to skip if it is true and if it is false, and the operand.
Instruction = tuple[int, int, int, int]


def obstacle() -> str | None:
    """Why it is no use trying to install a filter, if so."""
    if os.environ.get("HWS_WATCH") == "0":
        return "HWS_WATCH is 0"
    if sys.platform != "linux" or os.uname().machine not in _SECCOMP or sys.maxsize < 2**32:
        return "that needs Linux on x86-64 or ARM64"
    return None


def explain(error: OSError) -> str:
    known = {errno.EINVAL: "that needs Linux 5.8", errno.EBUSY: "another program is already watching this one"}
    return known.get(error.errno or 0, f"the system refuses it ({error.strerror or error})")


def install(server: socket.socket) -> None:
    """Sends the listener to the process that is to serve it.

    A thread must give up gaining privileges before it may ask for a filter, and cannot undo that. So a new thread
    asks. The kernel passes its restriction on to the other threads only together with the filter.
    """
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_install_and_send, server).result()


def _install_and_send(server: socket.socket) -> None:
    program = _program(os.uname().machine)
    try:
        listener = _install(program, _FLAGS | _ALL_THREADS | _WAIT_KILLABLE)
    except OSError:  # The last flag came with Linux 5.19.
        listener = _install(program, _FLAGS | _ALL_THREADS)
    # Any use of a path blocks until this has arrived. `socket.send_fds` would use some, as it may import a module.
    server.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))])
    os.close(listener)


def _program(machine: str) -> list[Instruction]:
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, tracer.ARCHITECTURES[machine]), notify]
    # io_uring opens files with no system call. Its users fall back to ordinary calls where it is missing.
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for call in tracer.CALLS.values():
        if (number := getattr(call, machine)) is None:
            continue
        body: list[Instruction] = []
        if call.folder is not None:
            body += [(_LOAD, 0, 0, _ARGUMENTS + 8 * call.folder), (_IF_EQUAL, 0, 1, files.UNWATCHED), allow]
        if call.use == tracer.STAT and call.flags is not None:  # That is `fstat` of a file that is open already.
            body += [(_LOAD, 0, 0, _ARGUMENTS + 8 * call.flags), (_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH), allow]
        program += [(_IF_EQUAL, 0, len(body) + 1, number), *body, notify]
    return [*program, allow]


def _install(program: list[Instruction], flags: int) -> int:
    # PyDLL keeps the GIL, so that no other thread takes it into a call that nobody serves yet.
    library, word = ctypes.PyDLL(None, use_errno=True), ctypes.c_long
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    library.prctl(_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    listener = library.syscall(word(_SECCOMP[os.uname().machine]), word(_SET_MODE_FILTER), word(flags), described)
    if listener < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return listener
