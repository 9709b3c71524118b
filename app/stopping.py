"""Ending at once on `docker stop` or Ctrl-C. The report is written last, so a stopped run leaves no result."""

import os
import signal
import threading

SIGNALS = {signal.SIGINT, signal.SIGTERM}


def exit_on_signals() -> None:
    """Call before any other thread starts, so that all inherit the block.

    A handler would not do: Holoscan replaces it with one that lets the running stage finish, and then raises the signal
    again, which a container's first process ignores.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    threading.Thread(target=lambda: os._exit(128 + signal.sigwait(SIGNALS)), daemon=True).start()
