"""One policy for the passing faults of every cloud service."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import tenacity
from urllib3.exceptions import ConnectTimeoutError, SSLError

Result = TypeVar("Result")

PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
TIMEOUT = (10, 120)
"""Seconds to connect, and to wait for the next byte."""

_PATIENCE = 180
# An endpoint that takes no connection is usually a wrong address, which waiting does not mend.
_PATIENCE_WITH_NO_CONNECTION = 5


def retried(call: Callable[[], Result], is_passing: Callable[[BaseException], bool]) -> Result:
    """Calls again, with back-off, while the error is a passing one; then raises the last."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_passing),
        wait=tenacity.wait_random_exponential(0.1, max=20),
        stop=_out_of_patience,
        reraise=True,
    )(call)


def unreachable_host(error: BaseException | None) -> str | None:
    """The host that no connection could be made to, if that is what went wrong."""
    causes = list(_causes(error))
    if not any(isinstance(cause, ConnectTimeoutError | SSLError) for cause in causes):
        return None
    places = [getattr(cause, "conn", None) or getattr(cause, "pool", None) for cause in causes]
    return next((f"{place.host}:{place.port}" for place in places if place), "the service")


def _out_of_patience(state: tenacity.RetryCallState) -> bool:
    dead = unreachable_host(state.outcome.exception() if state.outcome else None)
    elapsed = (state.seconds_since_start or 0) + state.upcoming_sleep
    return elapsed > (_PATIENCE_WITH_NO_CONNECTION if dead else _PATIENCE)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        # Azure's errors keep their cause in an attribute.
        error = error.__cause__ or error.__context__ or getattr(error, "inner_exception", None)
