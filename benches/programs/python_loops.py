"""Writes to the file `seconds` the time that a loop takes: of so many empty calls, or with `deep` of work under 60 frames."""

import sys
import time


def tiny() -> None:
    pass


def calls(count: int) -> None:
    for _ in range(count):
        tiny()


def descend(depth: int, count: int) -> None:
    if depth:
        # Every other call goes through native code, as those of PyTorch's modules do.
        list(map(pass_on, [depth - 2], [count]))
    else:
        calls(count)


def pass_on(depth: int, count: int) -> None:
    descend(depth, count)


start = time.perf_counter()
descend(60 if "deep" in sys.argv else 0, int(sys.argv[1]))
with open("seconds", "w") as file:
    print(time.perf_counter() - start, file=file)
