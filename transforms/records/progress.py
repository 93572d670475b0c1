"""Tells whoever waits in this process how far the work is. No result depends on it."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Literal

Step = Literal["found", "scanned", "read"]

listeners: list[Callable[[Step, int], None]] = []
_thread = threading.local()


def stop_on(*events: threading.Event) -> None:
    """Once one is set, this thread's work ends at its next advance."""
    _thread.stops = events


def stops() -> tuple[threading.Event, ...]:
    return getattr(_thread, "stops", ())


def advance(step: Step, size: int) -> None:
    if any(stop.is_set() for stop in stops()):
        raise CancelledError
    for listener in listeners:
        listener(step, size)
