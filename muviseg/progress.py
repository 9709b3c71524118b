"""Timing the stages of one study, and showing them as they run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Display
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn


class Progress:
    """Silent without a console. A terminal gets a live line; a log gets one line a stage."""

    def __init__(self, console: Console | None = None) -> None:
        self.console = console or Console(quiet=True)
        self.seconds: dict[str, float] = {}
        self._display = Display(
            SpinnerColumn(),
            TextColumn("{task.description}"),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}"),
            console=self.console,
            transient=True,
            disable=self.console.quiet or not self.console.is_terminal,
        )

    @contextmanager
    def stage(self, name: str, description: str) -> Iterator[None]:
        started, self._passes = time.perf_counter(), 0
        self._task = self._display.add_task(description, total=None, detail="")
        self._display.start()
        try:
            yield
        finally:
            self._display.remove_task(self._task)
            if not self._display.disable:
                self._display.stop()
        taken = time.perf_counter() - started
        self.seconds[name] = self.seconds.get(name, 0) + taken
        self.console.print(f"{taken:6.1f} s  {description}", highlight=False, markup=False, soft_wrap=True)

    def advance(self, passes: int) -> None:
        self._passes += passes
        self._display.update(self._task, detail=f"{self._passes} network passes")
