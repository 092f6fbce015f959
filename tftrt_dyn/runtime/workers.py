"""A few threads for short jobs that release the GIL. Handing one over costs a fraction of what a Future does."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any


class Workers:
    def __init__(self, count: int) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[..., Any], Sequence[Any], Any]] = queue.SimpleQueue()
        self._unstarted = [
            threading.Thread(target=self._work, name="tftrt_dyn_copy", daemon=True) for _ in range(count)
        ]
        self._starting = threading.Lock()

    def run(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> None:
        """Call `function`, which must not raise, with each of `calls` at once. This thread takes the first."""
        if self._unstarted:
            with self._starting:
                while self._unstarted:
                    self._unstarted.pop().start()
        done: queue.SimpleQueue[None] = queue.SimpleQueue()
        for arguments in calls[1:]:
            self._jobs.put((function, arguments, done))
        function(*calls[0])
        for _ in calls[1:]:
            done.get()

    def _work(self) -> None:
        while True:
            function, arguments, done = self._jobs.get()
            function(*arguments)
            done.put(None)
