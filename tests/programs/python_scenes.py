"""What Python programs do to a sampler. The arguments name the scenes."""

import asyncio
import ctypes
import gc
import multiprocessing
import sys
import threading
import time


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):  # The line of the loop.
            pass


def light():
    burn(0.1)


class Model:
    def größer(self):
        burn(0.3)


def shares():
    for _ in range(3):
        light()
        Model().größer()


def produce():
    for _ in range(10):
        burn(0.01)
        yield


async def task():
    for _ in range(10):
        burn(0.01)
        await asyncio.sleep(0)


async def gather():
    await asyncio.gather(task())


def in_thread():
    burn(0.1)


def in_worker():
    burn(0.1)


def everywhere():
    list(produce())
    asyncio.run(gather())
    thread = threading.Thread(target=in_thread)
    worker = multiprocessing.get_context("fork").Process(target=in_worker)
    for other in thread, worker:
        other.start()
        other.join()


def compare(first, second):
    burn(0.05)
    return 0


def sort_in_c():
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 4)(), 4, 4, callback)


def collect():
    garbage = [[number] for number in range(200000)]
    end = time.thread_time() + 0.2
    while time.thread_time() < end:
        gc.collect()
    return garbage


def descend(depth):
    return next(map(descend, [depth - 1])) if depth else burn(0.1)


def deep():
    descend(150)


def left_leaf():
    pass


def right_leaf():
    pass


def left():
    left_leaf()


def right():
    right_leaf()


def calls():
    end = time.thread_time() + 2
    while time.thread_time() < end:
        for _ in range(1000):
            left()
            right()


def nap():
    time.sleep(0.3)


def contend():
    threads = [threading.Thread(target=target) for target in (in_thread, light, nap)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def until_input_ends():
    """It allows attaching, and goes on with the scenes that have known shares."""
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    print(multiprocessing.current_process().pid, flush=True)
    while reader.is_alive():
        sort_in_c()
        light()


if __name__ == "__main__":
    for scene in sys.argv[1:]:
        globals()[scene]()
