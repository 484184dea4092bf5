"""Calls of every kind that Python has, in known numbers. An argument makes that many further calls of `tiny`."""

import asyncio
import multiprocessing
import sys
import threading


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def tiny():
    pass


def thrower():
    raise ValueError


def passer():
    thrower()


def catcher():
    try:
        passer()
    except ValueError:
        tiny()


def produce():
    yield tiny()
    yield tiny()


async def task():
    await asyncio.sleep(0)


def in_thread():
    tiny()


def in_worker():
    tiny()


def descend(depth):
    return depth and descend(depth - 1) + 1


def main():
    fib(10)
    catcher()
    list(produce())
    asyncio.run(task())
    for other in threading.Thread(target=in_thread), multiprocessing.get_context("fork").Process(target=in_worker):
        other.start()
        other.join()
    for _ in range(int(sys.argv[1])):
        tiny()
    if len(sys.argv) > 2 and sys.version_info >= (3, 11):
        sys.setrecursionlimit(10**6)
        assert descend(200000) == 200000
    print("done")


main()
