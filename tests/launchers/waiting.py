"""Waiting for other threads and processes."""

import threading
import time
from contextlib import contextmanager, suppress

import psutil

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return result


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def descendants(pid=None):
    return {child.pid for child in psutil.Process(pid).children(recursive=True)}


@contextmanager
def listening_addresses():
    """Collects where this process's descendants listen while the block runs."""
    found, over = set(), threading.Event()

    def watch():
        while not over.wait(0.5):
            for pid in descendants():
                with suppress(psutil.Error):
                    sockets = psutil.Process(pid).net_connections("tcp")
                    found.update(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield found
    finally:
        over.set()
