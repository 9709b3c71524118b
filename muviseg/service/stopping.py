"""SIGTERM and Ctrl-C. Any point is safe to stop at, so they simply unwind the main thread."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

GRACE_S = 5  # half of what Docker allows


class Stop(BaseException):
    pass


class Stopping:
    def __init__(self) -> None:
        self._asked = self._deferred = False

    def listen(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        signal.signal(signal.SIGALRM, lambda number, frame: self.check())

    def check(self) -> None:
        if self._asked:
            signal.alarm(0)
            raise Stop

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Gives the block a few seconds to finish first."""
        self._deferred = True
        try:
            yield
        finally:
            self._deferred = False
            self.check()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._asked:  # a second signal must not cut the clearing up short
            return
        self._asked = True
        if self._deferred:
            signal.alarm(GRACE_S)
        else:
            self.check()
