"""Turns the signals that end a process into exceptions, while there is something to clean up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_NUMBERS = (signal.SIGTERM, signal.SIGHUP)
_guards: set[object] = set()


@contextmanager
def signals_as_exits() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP raise, as Ctrl-C does. Blocks may overlap, and end in any thread."""
    guard = object()
    _guards.add(guard)
    # A handler that the application chose stays, and so does nohup's.
    _swap(signal.SIG_DFL, _leave)
    try:
        yield
    finally:
        _guards.remove(guard)
        if not _guards:
            _swap(_leave, signal.SIG_DFL)


def _swap(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread():
        for number in _NUMBERS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)


def _leave(number: int, frame: FrameType | None) -> None:
    if _guards:
        raise SystemExit(128 + number)
    # The last block ended in a thread that could not put the default back.
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
