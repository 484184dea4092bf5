"""Finds the runtime library in this process. If no command has put it there, a recorder is started that attaches."""

from __future__ import annotations

import atexit
import ctypes
import enum
import functools
import os
import shutil
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

_LIBRARY = b"/libomnitrace-runtime.so"
_PR_SET_PTRACER = 0x59616D61


class Order(enum.IntEnum):
    """What `omnitrace_python` in runtime/src/python/timing.rs takes."""

    IS_RECORDING = 0
    ADD_USER = 1
    REMOVE_USER = 2
    SET_WANTED = 3
    SET_LABELLER = 4
    SET_NEW_THREADS = 5
    START_TRACE = 6
    STOP_TRACE = 7
    START_THREAD_TRACE = 8
    STOP_THREAD_TRACE = 9
    PUSH_REGION = 10
    POP_REGION = 11


_entry: Callable[..., int] | None = None
_recorder: tuple[int, subprocess.Popen[bytes]] | None = None
_is_finalized = False


def command(name: str) -> str:
    """The path of one of the omnitrace commands."""
    path = shutil.which(name)
    if path is None:
        raise RuntimeError(f"{name} is not on PATH; install the omnitrace commands")
    return path


def find_entry() -> Callable[..., int] | None:
    """The runtime's function, if this process is being recorded."""
    with open("/proc/self/maps", "rb") as maps:
        path = next((line.split(maxsplit=5)[5] for line in maps if _LIBRARY in line), None)
    if path is None:
        return None
    entry = ctypes.PyDLL(os.fsdecode(path[: path.index(_LIBRARY)] + _LIBRARY), os.RTLD_NOLOAD).omnitrace_python
    entry.argtypes = [ctypes.c_int, ctypes.c_void_p]
    return entry if entry(Order.IS_RECORDING, None) else None


def _start_recorder() -> Callable[..., int]:
    global _recorder
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()))
    # Native functions get no probes. The recorder must not hear of the program's Ctrl-C, which it may survive.
    words = [command("omnitrace-instrument"), "--module-exclude", ".", "--pid", str(os.getpid())]
    recorder = subprocess.Popen(words, stdin=subprocess.DEVNULL, start_new_session=True)
    _recorder = (os.getpid(), recorder)
    atexit.register(finalize)
    while recorder.poll() is None:
        # The recorder loads the runtime on a thread that it finds in a system call.
        time.sleep(0.02)
        entry = find_entry()
        if entry is not None:
            return entry
    raise RuntimeError("no recorder could attach to this process; start it with `omnitrace-run -- python ...`")


def initialize(*_: object) -> None:
    """Starts a recording unless there is one. The first use of anything else in this package does so too."""
    global _entry
    if _entry is None and not _is_finalized:
        _entry = find_entry() or _start_recorder()


def finalize() -> None:
    """Ends the recording that this package has started, and waits for its files. Later calls do nothing."""
    global _entry, _is_finalized
    _entry, _is_finalized = None, True
    if _recorder is not None and _recorder[0] == os.getpid() and _recorder[1].poll() is None:
        _recorder[1].send_signal(signal.SIGINT)
        _recorder[1].wait()


def is_initialized() -> bool:
    return _entry is not None or _is_finalized


def is_finalized() -> bool:
    return _is_finalized


def give(order: Order, argument: object = None) -> int:
    initialize()
    return _entry(order, argument) if _entry is not None else 0


class Scope(ABC):
    """What lasts from `start` to `stop`, for a `with` block, or for each call of a decorated function."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorating is not timed, and starts no recording."""

        def in_scope(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        if _entry is None:
            return functools.update_wrapper(in_scope, function)
        was_timed = give(Order.SET_WANTED, False)
        functools.update_wrapper(in_scope, function)
        give(Order.SET_WANTED, was_timed)
        return in_scope
