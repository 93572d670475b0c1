"""The rules of a load, which hold in every warehouse. Each is checked again under the lock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Protocol

from beamload.transforms.records.errors import LoadError, RaceError
from beamload.transforms.records.tally import LOADED
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Schema
from beamload.transforms.warehouses.ledger import NOTE, Load


@dataclass(frozen=True)
class Table:
    columns: Schema
    empty: bool
    created: datetime | None = None
    """Where the warehouse knows it: loads from before then went into a table since dropped."""


class Terms(Protocol):
    """The options that a load and a query have in common."""

    @property
    def if_exists(self) -> str: ...
    @property
    def if_missing(self) -> str: ...
    @property
    def allow_empty(self) -> bool: ...


def check_table(name: str, terms: Terms, table: Table | None) -> None:
    if table is None and terms.if_missing == "fail":
        raise LoadError(
            f"{name} does not exist, and --if-missing is fail. Check the name, or create the table."
        )
    if table and not table.empty and terms.if_exists == "fail":
        raise LoadError(
            f"{name} already has rows, and --if-exists is fail. Use append, replace or merge."
        )


def check_rows(name: str, terms: Terms, table: Table | None, rows: int) -> None:
    empties = terms.if_exists == "replace" and table and not table.empty and not rows
    if empties and not terms.allow_empty:
        raise LoadError(
            f"The input has no rows, so the replace would leave {name} empty. "
            "Pass --allow-empty if that is meant."
        )


def counted(history: Sequence[Load], table: Table | None) -> Sequence[Load]:
    """The loads that went into the table as it is now: none from before a drop or a replace."""
    if table is None:
        return history if all(load.action == NOTE for load in history) else ()
    start = max((place for place, load in enumerate(history) if load.fresh), default=0)
    return [
        load for load in history[start:] if not table.created or load.loaded_at >= table.created
    ]


def numbered(
    load: Load, history: Sequence[Load], table: Table | None, seen: int | None, *, replaces: bool
) -> Load:
    """Gives a load that is about to land its place in the history.

    `seen` is the last sequence number that the load knew of when it chose its files, or None if
    it did not choose by the ledger. `history` must have the files of `FileFilter.unseen`.
    """
    for other in (other for other in history if seen is not None and other.sequence > seen):
        theirs = {file.uri for file in other.files if file.status == LOADED}
        if shared := min((file.uri for file in load.files if file.uri in theirs), default=None):
            raise RaceError(
                f"Another run (load {other.load_id}) loaded {shared} while this one was "
                "reading it, so this one changed nothing. Run it again to load what is left."
            )
    first = all(earlier.action == NOTE for earlier in counted(history, table))
    return replace(
        load,
        fresh=load.action != NOTE and (replaces or first),
        sequence=history[-1].sequence + 1 if history else 1,
        loaded_at=datetime.now(UTC),
    )


def era(load: Load, history: Sequence[Load], table: Table | None) -> int:
    """For a numbered load: the first number whose deletions still count."""
    return load.sequence if load.fresh else counted(history, table)[0].sequence


def among(table: Schema, incoming: Schema) -> Schema:
    """The table's columns that the input has, in the input's order."""
    return tuple(filter(None, (find(table, column.name) for column in incoming)))
