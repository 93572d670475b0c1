"""Which files do not belong in a load, by their columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from beamload.transforms.formats.base import Context
from beamload.transforms.options.writing import WriteOptions
from beamload.transforms.reading.resolving import SOURCE_COLUMNS
from beamload.transforms.records.errors import excerpt
from beamload.transforms.schema.columns import Schema
from beamload.transforms.schema.names import name_key
from beamload.transforms.staging.intake import LOAD_COLUMNS

Names = frozenset[str]
_OURS = {column.name for column in (*SOURCE_COLUMNS, *LOAD_COLUMNS)}


def names_of(keys: Iterable[str]) -> Names:
    return frozenset(map(name_key, keys)) - _OURS


def strangers(
    layouts: Mapping[str, Names],
    known: Schema,
    sizes: Mapping[str, int],
    context: Context,
    table: str,
) -> Iterator[tuple[str, str]]:
    """The files that share no column with the table, or else with most of the load."""
    if not (home := names_of(column.name for column in known)):
        declared, table = names_of(c.name for c in context.declared), "the load's other files"
        weights = Counter[Names]()
        for uri, names in layouts.items():
            weights[names] += sizes[uri]
        home = max(
            _families(weights),
            key=lambda family: (
                bool(family & (declared | names_of(column.name for column in context.table))),
                sum(size for names, size in weights.items() if names <= family),
                sorted(family),
            ),
            default=home,
        )
    for uri, names in layouts.items():
        if home.isdisjoint(names):
            yield (
                uri,
                (
                    f"{uri} shares no column with {table}: it has {_listed(names)}, not "
                    f"{_listed(home)}. Remove it, or pass --exclude or --if-bad-file skip. If it "
                    f"has no header, pass --no-header and --schema."
                ),
            )


def misfits(
    layouts: Mapping[str, Names], context: Context, *, extras: bool
) -> Iterator[tuple[str, str]]:
    """For a strict schema: the files that lack a column, and with `extras` those that add one."""
    known = () if context.table_yields else context.table
    counts = Counter(layouts.values())
    usual = max(counts, key=lambda names: (counts[names], len(names), sorted(names)))
    wanted = names_of(column.name for column in known) or usual
    for uri, names in layouts.items():
        missing, extra = wanted - names, names - wanted
        if missing or (
            extra and (extras or not known) and not context.options.ignore_unknown_values
        ):
            difference = f"lacks {_listed(missing)}" if missing else f"adds {_listed(extra)}"
            yield (
                uri,
                f"{uri} {difference}, and --schema-strategy is strict. Mend it, or use update.",
            )


def unmergeable(
    layouts: Mapping[str, Names], options: WriteOptions, *, keys: bool
) -> Iterator[tuple[str, str]]:
    """The files whose rows would all count as stale, or with `keys` all be rejects."""
    needed = names_of((*options.order_by, *(options.key if keys else ())))
    # A name that no file has is more likely a mistake in the option.
    needed &= Names().union(*set(layouts.values()))
    for uri, names in layouts.items():
        if missing := needed - names:
            yield uri, f"{uri} lacks {_listed(missing)}, which the merge goes by. Mend the file."


def gaps(layouts: Mapping[str, Names], context: Context) -> Iterator[tuple[str, str]]:
    """The files that lack a column of the table, or of another file."""
    known = () if context.table_yields else context.table
    wanted = names_of(column.name for column in known).union(*set(layouts.values()))
    texts = {names: _listed(wanted - names) for names in set(layouts.values())}
    return ((uri, texts[names]) for uri, names in layouts.items() if texts[names])


def _families(layouts: Iterable[Names]) -> list[Names]:
    """The columns of each set of files that are linked by shared columns."""
    families: list[Names] = []
    for names in layouts:
        linked = [family for family in families if family & names]
        families = [family for family in families if family not in linked]
        families.append(names.union(*linked))
    return families


def _listed(names: Names) -> str:
    return ", ".join(map(excerpt, sorted(names)[:5])) + ", …" * (len(names) > 5)
