"""What the warehouse contract suite needs of each warehouse, besides the product itself."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import count


@dataclass
class Fault:
    call: int
    """Which call fails, counting from 0 the calls that publishing makes to the warehouse."""
    after: bool
    """The warehouse does the work, and the reply is lost."""
    reads: bool = True
    """Whether the calls that change nothing count too."""
    fired: bool = False
    _calls: count = field(default_factory=count)

    def strikes(self, request):
        """Whether this call is the one. `request` starts with its SQL or its HTTP method."""
        counts = self.reads or not request.startswith(("SELECT", "FROM", "LOCKING", "GET"))
        strikes = counts and next(self._calls) == self.call
        self.fired |= strikes
        return strikes


class Harness(ABC):
    """An empty database or dataset of a test's own.

    The module `<name>_harness` has a context manager `harness(request)` that yields one.
    """

    to: str
    """The destination."""
    options: dict = {}  # noqa: RUF012
    """What every load into it needs, such as a password's reference."""
    gaps = frozenset()
    """What its emulator cannot do."""
    command = (sys.executable, "-m", "beamload.launchers")
    """Starts `beamload` in a new process, which inherits `os.environ`."""

    @abstractmethod
    def tables(self):
        """The set of all names: the ledger and scratch tables too."""

    @abstractmethod
    def rows(self, table):
        """Dicts of the values that Arrow would give for each column's type. JSON is text."""

    @abstractmethod
    def create(self, table, columns):
        """Makes an empty table of these `Column`s, with the warehouse's own DDL or API."""

    @abstractmethod
    def create_with_defaults(self, table, **defaults):
        """Makes an empty table of integer columns, each with this default or None."""

    @abstractmethod
    def drop(self, table):
        """Drops a table, as a user would."""

    def outlast_the_clock(self):  # noqa: B027
        """Waits, where the warehouse tells a table's age only roughly."""

    @abstractmethod
    def failing(self, fault):
        """A context manager in which one call of `prepare` or `publish` fails, once."""
