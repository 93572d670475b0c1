"""Parses records with Arrow, straight into whole numbers and dates where that changes nothing.

Arrow's parser is lenient, so it only gets records of the header's width with sound quotes. The
proof of `plain_values` is then made for the whole block at once:

    7,2024-01-31,tea⏎     1 + 10 + 3, two separators and a line end make 17, which is the size
    007,2024-01-31,tea⏎   the same 17 falls short of 19, so the block is parsed again as text
"""

import codecs
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beamload.transforms.formats.bits import bits_of, count, shifted
from beamload.transforms.formats.blocks import Block, codes_of
from beamload.transforms.formats.csv.dialect import Dialect
from beamload.transforms.formats.csv.grammar import Grammar
from beamload.transforms.formats.plain_values import plain_size
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.forms import PADDING
from beamload.transforms.schema.inference import SPELLED_TYPES

Types = Mapping[str, pa.DataType]
"""For some keys, the type to parse their fields into. The others stay text."""

_PIECE_SIZE = 1 << 20
_MOST_RESERVED = 256 << 20
"""For each column of text Arrow reserves the whole block's size, unless it makes a dictionary."""


def parse(block: Block, dialect: Dialect, options: ReadOptions, types: Types) -> list[pa.Array]:
    """Returns the fields of sound UTF-8 records, whose values are known to fit the types."""
    block = Grammar(dialect).unpadded(block) if dialect.padded else block
    return [dialect.values(column) for column in _parsed(block, dialect, options, types)]


def parse_if_plain(
    block: Block, dialect: Dialect, options: ReadOptions, types: Types
) -> list[pa.Array] | None:
    """Does what `parse` does for types that are a guess. Returns None unless it is proven right."""
    block = Grammar(dialect).unpadded(block) if dialect.padded else block
    try:
        columns = _parsed(block, dialect, options, types)
    except pa.ArrowInvalid:
        return None
    if not _is_spelled_plainly(block, dialect, columns):
        return None
    return [dialect.values(column) for column in columns]


def _parsed(block: Block, dialect: Dialect, options: ReadOptions, types: Types) -> list[pa.Array]:
    data = block.content
    if bytes(data[:3]) == codecs.BOM_UTF8:
        # Arrow would take the start of this value for a byte order mark.
        data = memoryview(b"\n" + data)
    names = [str(place) for place in range(len(dialect.keys) + dialect.trailing)]
    text = pa.string()
    if (len(dialect.keys) - len(types)) * len(data) > _MOST_RESERVED and len(names) > 32:
        text = pa.dictionary(pa.int32(), pa.string())
    size = max(_PIECE_SIZE, 2 * int(np.diff(block.offsets).max()), len(names) << 12)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=size),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote or False,
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            include_columns=names[: len(dialect.keys)],
            column_types={
                name: types.get(key, text) for name, key in zip(names, dialect.keys, strict=False)
            },
            null_values=["", *options.null_marker],
            strings_can_be_null=True,
            quoted_strings_can_be_null=dialect.quotes_nulls,
        ),
    )
    return [_in_one_piece(column) for column in table.columns]


def _in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return pa.concat_arrays([chunk.dictionary_decode() for chunk in column.chunks])
    return pa.concat_arrays(column.chunks)


def _is_spelled_plainly(block: Block, dialect: Dialect, columns: Sequence[pa.Array]) -> bool:
    """Compares the block's size with that of the columns' plain spellings. No quote counts."""
    if _has_hexadecimal(block, dialect):
        return False
    # No UTF-8 has the byte FF.
    quote = ord(dialect.quote or "\xff")
    size = sum(_plain_size(column, quote) for column in columns)
    size += len(block) * (len(columns) + dialect.trailing) + count(bits_of(block, quote))
    if block.has(b"\r"):
        size += pc.ends_with(block.records, "\r\n").true_count
    return size == len(block.content)


def _has_hexadecimal(block: Block, dialect: Dialect) -> bool:
    """Tells whether there is a field that Arrow may take for such a number."""
    exes = bits_of(block, ord("x")) | bits_of(block, ord("X"))
    if not (shifted(bits_of(block, ord("0"))) & exes).any():
        return False
    grammar = Grammar(dialect)
    field = rf"{grammar.quote}?\s*0[xX][0-9a-fA-F]{{1,16}}\b"
    return bool(block.matches(f"(?:.*{grammar.separator})?{field}.*").any())


def _plain_size(column: pa.Array, quote: int) -> int:
    """Returns how many bytes other than quotes it takes to spell these values, or too few."""
    if column.type != pa.string():
        return plain_size(column)
    codes = codes_of(column)
    return len(codes) - int(np.count_nonzero(codes == quote))


def proven_types(rules: Sequence[Rule]) -> Types:
    """Returns the types that Arrow is known to read right, since a scan has seen every value."""
    types: dict[str, pa.DataType] = {}
    for rule in rules:
        column = rule.column
        if not rule.spelling.proven or column.mode == "REPEATED":
            continue
        if rule.spelling.float_scale is not None and rule.spelling.separator == ".":
            types |= dict.fromkeys(rule.sources, pa.float64())
        elif column.type in ("INT64", "DATE"):
            types |= dict.fromkeys(rule.sources, column.arrow_type)
    return types


def ready_for(
    rules: Sequence[Rule], columns: Sequence[pa.Array], dialect: Dialect, options: ReadOptions
) -> list[pa.Array]:
    """Turns back into text the columns that a scan parsed into other types than the rules want."""
    types = proven_types(rules)
    unproven = {
        key
        for rule in rules
        if rule.column.type in SPELLED_TYPES and not rule.spelling.proven
        for key in rule.sources
    }
    ready = []
    for key, column in zip(dialect.keys, columns, strict=True):
        if column.type != types.get(key):
            column = column.cast(pa.string())
        if options.null_marker and key in unproven:
            column = without_padded_markers(column, options)
        ready.append(column)
    return ready


def without_padded_markers(texts: pa.Array, options: ReadOptions) -> pa.Array:
    """Makes NULL of `NA ` too, since spaces mean nothing around a number or a date."""
    trimmed = pc.utf8_trim(texts, PADDING)
    marked = pc.is_in(trimmed, pa.array(options.null_marker, pa.string()))
    return pc.if_else(pc.and_(marked, pc.not_equal(trimmed, texts)), None, texts)
