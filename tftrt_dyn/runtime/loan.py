"""The lanes that one call holds.

On Python's main thread, a signal handler can raise at any call or loop. So lanes move between a pool and a loan in
statements that have neither, under one of `locks`, and a loan can be ended again.
"""

from __future__ import annotations

from collections.abc import Callable

from tftrt_dyn.runtime.lanes import Lane


class Loan:
    __slots__ = ("give_back", "lanes")

    def __init__(self) -> None:
        self.lanes: list[Lane] = []
        self.give_back: Callable[[list[Lane]], None] = list.clear  # It empties the list.

    def end(self) -> None:
        self.give_back(self.lanes)
