"""Waiting for other threads and processes."""

import time
from contextlib import suppress

import psutil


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
