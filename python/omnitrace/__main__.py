"""Runs a script and times its calls: `python -m omnitrace [OPTIONS --] SCRIPT [ARGUMENTS]`."""

from __future__ import annotations

import argparse
import builtins
import os
import re
import runpy
import sys

from ._runtime import Order, command, find_entry, give
from .profiler import config, noprofile, profile

_RESTARTED = "_OMNITRACE_RESTARTED"


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"`{text}` is no regular expression: {error}") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "omnitrace-python",
        usage="%(prog)s [OPTIONS --] SCRIPT [ARGUMENTS]",
        description="Runs a Python script as omnitrace-run does, and times its calls.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-b", "--builtin", action="store_true", help="time only what is under the built-in @profile")
    add("--label", nargs="*", choices=["args", "file", "line"], default=[], help="what to add to each name")
    add("-F", "--full-filepath", action="store_true", help="give files with their folders")
    for prefix, subject in ("", "function"), ("M", "module"):
        for verb in "include", "exclude", "restrict":
            flags = f"-{prefix}{verb[0].upper()}", f"--{subject}-{verb}"
            add(*flags, nargs="+", action="extend", type=_pattern, default=[], dest=f"{verb}_{subject}s", metavar="REGEX")
    add("-c", "--config", help="a file of settings for the recording")
    add("-s", "--setup", help="a script to run first, untimed")
    add("--trace-c", action="store_true", help="has no effect: samples show native functions")
    add("-a", "--annotate-trace", action="store_true", help="has no effect")
    add("-v", "--verbosity", type=int, help="has no effect")
    return parser


def _restart_under_recorder(settings: str | None) -> None:
    if os.environ.pop(_RESTARTED, None):
        sys.exit("omnitrace-python: this interpreter cannot load the runtime; it must be linked dynamically to glibc")
    # The command omnitrace-python names the one beside it.
    recorder = os.environ.pop("_OMNITRACE_RUN", "") or command("omnitrace-run")
    words = [recorder, *(["--config", settings] if settings else []), "--"]
    words += getattr(sys, "orig_argv", [sys.executable, "-m", "omnitrace", *sys.argv[1:]])
    words[words.index("--") + 1] = sys.executable
    os.execve(words[0], words, {**os.environ, _RESTARTED: "1"})


def main() -> None:
    parser, words = _parser(), sys.argv[1:]
    end = words.index("--") if "--" in words and words[0].startswith("-") else None
    if end is None and words and words[0].startswith("-"):
        parser.parse_known_args(words)
        parser.error("put -- between the options and the script")
    options, script = parser.parse_args(words[: end or 0]), words[0 if end is None else end + 1 :]
    if not script or not os.path.exists(script[0]):
        parser.error(f"there is no script {script[0]}" if script else "name a script")
    if find_entry() is None:
        _restart_under_recorder(options.config)
    os.environ.pop(_RESTARTED, None)

    vars(config).update((name, value) for name, value in vars(options).items() if name.endswith(("_functions", "_modules")))
    config.include_filename, config.include_line = "file" in options.label, "line" in options.label
    config.full_filepath = options.full_filepath
    vars(builtins).update(profile=profile(), noprofile=noprofile(), trace=profile(), notrace=noprofile())
    sys.argv, sys.path[0] = script, os.path.dirname(os.path.abspath(script[0]))
    if options.setup:
        runpy.run_path(options.setup)
    with open(script[0], "rb") as file:
        code = compile(file.read(), os.path.abspath(script[0]), "exec", dont_inherit=True)
    module = sys.modules["__main__"] = type(sys)("__main__")
    module.__file__ = code.co_filename
    scope = noprofile() if options.builtin else profile()
    give(Order.SET_NEW_THREADS, not options.builtin)
    scope.runctx(code, vars(module), vars(module))


if __name__ == "__main__":
    # The script takes this module's name, and the module must outlive that.
    _own = sys.modules["__main__"]
    main()
