"""Switches the timing of a thread's calls on and off, and names the functions as Omnitrace does."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ._runtime import Order, Scope, give

_USUALLY_LEFT_OUT = ("threading.py", "encoder.py", "decoder.py")


@dataclass
class Config:
    """It holds for each function as it is when that is first called. The lists have regular expressions."""

    include_filename: bool = False
    include_line: bool = False
    full_filepath: bool = False
    include_functions: list[str] = field(default_factory=list)
    exclude_functions: list[str] = field(default_factory=list)
    restrict_functions: list[str] = field(default_factory=list)
    include_modules: list[str] = field(default_factory=list)
    exclude_modules: list[str] = field(default_factory=list)
    restrict_modules: list[str] = field(default_factory=list)
    # These are accepted for Omnitrace's sake, and change nothing.
    trace_c: bool = False
    include_args: bool = False
    include_internal: bool = False
    annotate_trace: bool = False
    verbosity: int = 0


config = Config()


def _matches(patterns: list[str], text: str) -> bool:
    return any(re.search(pattern, text) for pattern in patterns)


def _is_timed(name: str, path: str) -> bool:
    for patterns, text in (config.restrict_functions, name), (config.restrict_modules, path):
        if patterns and not _matches(patterns, text):
            return False
    if _matches(config.include_functions, name) or _matches(config.include_modules, path):
        return True
    is_left_out = name.endswith(">") or os.path.basename(path) in _USUALLY_LEFT_OUT
    return not (is_left_out or _matches(config.exclude_functions, name) or _matches(config.exclude_modules, path))


def _label(code: CodeType) -> str:
    if not _is_timed(code.co_name, code.co_filename):
        return ""
    name = getattr(code, "co_qualname", code.co_name)
    file = code.co_filename if config.full_filepath else os.path.basename(code.co_filename)
    if config.include_filename:
        return f"[{name}][{file}:{code.co_firstlineno}]" if config.include_line else f"[{name}][{file}]"
    return f"{name}:{code.co_firstlineno}" if config.include_line else name


def _write_label(code: CodeType, buffer: int, size: int) -> int:
    label = _label(code).encode(errors="replace")[:size].decode(errors="ignore").encode()
    ctypes.memmove(buffer, label, len(label))
    return len(label)


_LABELLER = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_void_p, ctypes.c_size_t)(_write_label)


class _Timing(Scope):
    """Sets whether the calling thread's calls are timed, in a `with` block or in each call of a decorated function."""

    is_timed: bool

    def __init__(self) -> None:
        # For each thread that is inside, what it had before.
        self._before: dict[int, list[int]] = {}

    def start(self) -> None:
        was_timed = give(Order.SET_WANTED, False)
        give(Order.SET_LABELLER, _LABELLER)
        self._before.setdefault(threading.get_ident(), []).append(was_timed)
        if self.is_timed:
            give(Order.ADD_USER)
        give(Order.SET_WANTED, self.is_timed)

    def stop(self) -> None:
        is_timed_now = give(Order.SET_WANTED, False)
        before = self._before.get(threading.get_ident())
        if before and self.is_timed:
            give(Order.REMOVE_USER)
        give(Order.SET_WANTED, before.pop() if before else is_timed_now)

    def runcall(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self:
            return function(*arguments, **keywords)

    def runctx(self, source: str | CodeType, global_names: dict[str, Any], local_names: dict[str, Any]) -> None:
        with self:
            exec(source, global_names, local_names)  # noqa: S102

    def run(self, source: str | CodeType) -> None:
        names = vars(__import__("__main__"))
        self.runctx(source, names, names)


class Profiler(_Timing):
    is_timed = True


class FakeProfiler(_Timing):
    is_timed = False


profile = Profiler
noprofile = FakeProfiler
