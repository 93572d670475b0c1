"""Tells whoever waits in this process how far the work is. No result depends on it."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Literal

Step = Literal["found", "scanned", "read"]

listeners: list[Callable[[Step, int], None]] = []
_thread = threading.local()


def stop_on(event: threading.Event) -> None:
    """Once it is set, this thread's work ends at its next advance."""
    _thread.stop = event


def advance(step: Step, size: int) -> None:
    if (stop := getattr(_thread, "stop", None)) and stop.is_set():
        raise CancelledError
    for listener in listeners:
        listener(step, size)
