"""The DDL that takes a table to a plan's columns.

Teradata cannot change a column's type, and a transaction may hold one DDL statement, as its last.
So a replace that changes a type fills a stand-by column, drops the old one as it commits, and
then gives the stand-by its name. A column with no values changes its type the same way.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.records.errors import LoadError
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.warehouses.teradata import types
from beamload.transforms.warehouses.teradata.catalog import Layout
from beamload.transforms.warehouses.teradata.sql import literal, quoted
from beamload.transforms.warehouses.teradata.types import Native, type_sql
from beamload.transforms.warehouses.teradata.widths import MOST_LOBS

# Short enough for the longest name to fit, and with a $ that no loaded column's name has.
_STAND_BY = "_new$"
_MOST_COLUMNS, _LONGEST_COMMENT = 2046, 255


@dataclass
class Alterations:
    before: list[str] = field(default_factory=list)
    """Statements that change no row and lose nothing, each for a transaction of its own."""
    stand_bys: dict[str, str] = field(default_factory=dict)
    """The columns that take the values of others."""
    last: str | None = None
    """Drops columns, as the last statement of a replace."""


def visible(layout: Layout) -> Schema:
    """The columns as they are once an interrupted replace is finished or forgotten."""
    settled = {column.name: name for column, name in _pending(layout)}
    return tuple(
        replace(column, name=settled.get(column.name, column.name))
        for column in layout.columns
        if column.name in settled or not column.name.startswith(_STAND_BY)
    )


def renames(target: str, layout: Layout) -> list[str]:
    """What is left to do after a replace that changed types has been committed."""
    return [
        f"ALTER TABLE {target} RENAME {quoted(column.name)} TO {quoted(name)}"
        for column, name in _pending(layout)
    ]


def comments(target: str, columns: Schema) -> list[str]:
    return [
        f"COMMENT ON COLUMN {target}.{quoted(column.name)} "
        f"IS {literal(column.description[:_LONGEST_COMMENT])}"
        for column in columns
        if column.description
    ]


def check_limits(table: str, columns: Schema) -> None:
    if len(columns) > _MOST_COLUMNS:
        raise LoadError(
            f"{table} would have {len(columns):,} columns, and a load into Teradata takes "
            f"{_MOST_COLUMNS:,}. Pick some with --schema and --ignore-unknown-values."
        )
    lobs = [column.name for column in columns if Native.of(column).name in types.LOBS]
    if len(lobs) > MOST_LOBS:
        raise LoadError(
            f"{table} would have {len(lobs)} JSON, CLOB or BLOB columns, and Teradata allows "
            f"{MOST_LOBS}. Declare the shorter ones as STRING in --schema: {', '.join(lobs)}."
        )


def check_comparable(columns: Schema, wanted: Sequence[str], option: str) -> None:
    for column in filter(None, (find(columns, name) for name in wanted)):
        if (kind := Native.of(column).name) in types.LOBS:
            raise LoadError(
                f"{option} names {column.name}, a {kind} column, which Teradata cannot compare or "
                "index. Choose another."
            )


def primary_index(columns: Schema, options: TeradataOptions) -> list[str]:
    """Of a new table, in the columns' own spelling."""
    found = {name: find(columns, name) for name in options.primary_index or options.key}
    if missing := [name for name, column in found.items() if column is None]:
        known = ", ".join(column.name for column in columns[:20])
        raise LoadError(
            f"--primary-index names {missing[0]}, which is not among the columns: {known}."
        )
    return [column.name for column in found.values() if column]


def alterations(
    name: str,
    target: str,
    layout: Layout,
    wanted: Schema,
    widths: Mapping[str, int],
    replacing: bool,
    blank: Collection[str] = (),
) -> Alterations:
    """`widths` are the true lengths of the input's values: a column grows only if it must.

    The `blank` columns hold no value, so that any load may change their type.
    """
    result, alter = Alterations(), f"ALTER TABLE {target} "
    added, widened, relaxed = [], [], []
    kept = set()
    for column in wanted:
        known = layout.column(column.name)
        if known and not _same_type(known, column):
            if not replacing and known.name not in blank:
                raise LoadError(
                    f"Column {known.name} of {name} became {known.type_name} while the load was "
                    "reading, so nothing was changed. Run the load again."
                )
            stand_by = result.stand_bys[column.name] = _STAND_BY + column.name
            column, known = replace(column, name=stand_by, mode="NULLABLE"), layout.column(stand_by)
            if known and type_sql(known) != type_sql(column):
                return Alterations([f"{alter}DROP {quoted(stand_by)}"])
        kept.add(column.name.lower())
        if known is None:
            # The rows that are still there have no value for it.
            added.append(replace(column, mode="NULLABLE"))
            continue
        if wider := types.grown(known, widths.get(column.name, 0), Native.of(column).size):
            widened.append(wider)
        if known.mode == "REQUIRED" and column.mode != "REQUIRED":
            relaxed.append(known)
    unwanted = (c for c in layout.columns if replacing or c.name in result.stand_bys)
    dropped = [column for column in unwanted if column.name.lower() not in kept]
    for column in dropped:
        if Native.of(column).indexed:
            raise LoadError(
                f"This replace would drop {column.name} or change its type, which Teradata does "
                f"not allow in an index of {name}. Keep it as {column.type_name}, or drop the "
                "table first."
            )
    relaxed += [column for column in dropped if column.mode == "REQUIRED"]
    changes = [f"ADD {quoted(column.name)} {types.definition(column)}" for column in added]
    changes += [f"ADD {quoted(column.name)} {_widening(column)}" for column in widened]
    result.before = [alter + ", ".join(changes)] if changes else []
    # Teradata takes NULL only as a change of its own.
    result.before += [f"{alter}ADD {quoted(column.name)} NULL" for column in relaxed]
    result.before += comments(target, tuple(added))
    if dropped:
        result.last = alter + ", ".join(f"DROP {quoted(column.name)}" for column in dropped)
    if result.last and not replacing:
        # Only ever as the first statement under the lock that found them blank.
        return Alterations(result.before or [result.last])
    return result


def _same_type(known: Column, column: Column) -> bool:
    if known.type in ("NUMERIC", "BIGNUMERIC") and column.type in ("NUMERIC", "BIGNUMERIC"):
        return known.digits == column.digits
    return known.type == column.type


def _widening(column: Column) -> str:
    native = Native.of(column)
    if native.name == "VARBYTE":
        return type_sql(column)
    case = {"C": "CASESPECIFIC", "N": "NOT CASESPECIFIC"}
    case |= {"U": f"UPPERCASE {case['N']}", "B": f"UPPERCASE {case['C']}"}
    # The old format would stay, and cut the longer values wherever they are displayed.
    return f"{type_sql(column)} {case[native.case]} FORMAT 'X({native.size})'"


def _pending(layout: Layout) -> list[tuple[Column, str]]:
    # Any other column is its own partner here, and so is found.
    pairs = ((column, column.name.removeprefix(_STAND_BY)) for column in layout.columns)
    return [(column, name) for column, name in pairs if not layout.column(name)]
