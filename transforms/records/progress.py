"""Tells a progress bar in this process how far the work is. No result depends on it."""

from collections.abc import Callable
from typing import Literal

Step = Literal["found", "scanned", "read"]

listeners: list[Callable[[Step, int], None]] = []


def advance(step: Step, size: int) -> None:
    for listener in listeners:
        listener(step, size)
