"""Regions that the program names, and the switches of the user API."""

from __future__ import annotations

from ._runtime import Order, Scope, give


def push_region(name: str) -> None:
    give(Order.PUSH_REGION, name.encode(errors="replace"))


def pop_region(name: str) -> None:
    give(Order.POP_REGION, name.encode(errors="replace"))


def start_trace() -> None:
    give(Order.START_TRACE)


def stop_trace() -> None:
    give(Order.STOP_TRACE)


def start_thread_trace() -> None:
    give(Order.START_THREAD_TRACE)


def stop_thread_trace() -> None:
    give(Order.STOP_THREAD_TRACE)


class Region(Scope):
    """A region around a `with` block, or around each call of a decorated function."""

    def __init__(self, name: str) -> None:
        self._name = name

    def start(self) -> None:
        push_region(self._name)

    def stop(self) -> None:
        pop_region(self._name)


region = Region
