"""Runs a load's steps on a thread of their own, so that they can be stopped from outside.

Signals then never reach them. DuckDB, interrupted by one, leaves threads that abort the process.
"""

import contextvars
import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from beamload.launchers.programs.processes import Steps
from beamload.transforms.records import progress

Result = TypeVar("Result")

_TICK_SECONDS = 0.2
_GRACE_SECONDS = 5


def run_apart(work: Callable[[], Result], steps: Steps) -> Result:
    """Returns what `work` does. Whatever ends the wait for it also stops the work."""
    outcome = Future[Result]()
    stop = threading.Event()

    def run() -> None:
        try:
            progress.stop_on(stop)
            outcome.set_result(work())
        except BaseException as error:
            if not outcome.done():
                outcome.set_exception(error)

    steps.pause(0)
    # The command line knows it by this name.
    thread = threading.Thread(None, contextvars.copy_context().run, "beamload-steps", [run])
    thread.start()
    try:
        while not wait([outcome], _TICK_SECONDS).done:
            steps.pause(0)
    except BaseException:
        stop.set()
        if not outcome.done():
            _interrupt(thread)
        raise
    finally:
        thread.join(_GRACE_SECONDS)
    return outcome.result()


def _interrupt(thread: threading.Thread) -> None:
    """Raises KeyboardInterrupt in a thread, which also ends a wait for a lock or a warehouse."""
    # In Python 3.11 a thread that is starting has its parent's id. It would get the exception, and
    # the parent would wait for it for ever.
    deadline = time.monotonic() + _GRACE_SECONDS
    while not all(other.ident for other in threading.enumerate()):
        if time.monotonic() > deadline:
            return
        time.sleep(0.001)
    ident = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(KeyboardInterrupt))
