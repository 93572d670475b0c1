"""A sheet is written out as CSV, so that it has the same layouts, types and rejects."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple

from beamload.transforms.formats.base import Context, Decoded, Format, Input, Part, Scan, Skipped
from beamload.transforms.formats.csv.format import Csv
from beamload.transforms.formats.xlsx import to_csv
from beamload.transforms.records.errors import LoadError
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.forms import Forms
from beamload.transforms.schema.profile import Profile
from beamload.transforms.stores import StoredFile

_AS_WRITTEN = {"format": "csv", "delimiter": ",", "quote": '"', "escape": "", "encoding": "utf-8"}


class _Sheet(NamedTuple):
    kind: Csv
    source: Input
    context: Context
    last_texts: list[int]
    """For each column, the last row with text that could pass for a number or a boolean."""


@dataclass(frozen=True)
class Workbook(Format):
    @classmethod
    def of(cls, file: StoredFile, stream: BinaryIO, context: Context) -> "Workbook":
        return cls()

    @property
    def splittable(self) -> bool:
        return False

    @property
    def unit(self) -> str:
        return "row"

    def describe(self) -> str:
        return "Excel workbook"

    def scan(self, inputs: Iterable[Input], context: Context) -> Scan:
        total = Scan()
        for source in inputs:
            with _sheet(source, context) as sheet:
                scan = sheet.kind.scan([sheet.source], sheet.context)
            for layout, profile in scan.profiles.items():
                for column, row in zip(
                    (profile.fields or {}).values(), sheet.last_texts, strict=False
                ):
                    if row >= sheet.kind.dialect.data_line:
                        column.strings, column.bare = column.bare, Forms()
                total.profiles.setdefault(layout, Profile(profile.first)).merge(profile)
            for note in sheet.kind.dialect.notes:
                total.tally.note(note, source.part.file.uri)
            total.tally.absorb(scan.tally)
            total.odd_values.absorb(scan.odd_values)
            total.columns |= scan.columns
            total.regular &= scan.regular
            total.records = (total.records or 0) + (scan.records or 0)
        return total

    def read(
        self, inputs: Iterable[Input], rules: Sequence[Rule], context: Context, *, regular: bool
    ) -> Iterator[Decoded | Skipped]:
        for source in inputs:
            with _sheet(source, context) as sheet:
                yield from sheet.kind.read([sheet.source], rules, sheet.context, regular=regular)


@contextmanager
def _sheet(source: Input, context: Context) -> Iterator[_Sheet]:
    file, options = source.part.file, context.options
    text: Any
    with TemporaryFile() as packed, TemporaryFile() as text:
        source.stream.seek(0)
        shutil.copyfileobj(source.stream, packed, 8 << 20)
        packed.seek(0)
        request = [
            json.dumps(options.sheet),
            options.decimal_separator or ".",
            *options.null_marker,
        ]
        done = subprocess.run(
            [sys.executable, "-P", to_csv.__file__, *request],
            stdin=packed,
            stdout=text,
            stderr=subprocess.PIPE,
            check=False,
        )
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode:
            cause = last if done.returncode == to_csv.REFUSED else to_csv.TOO_LARGE
            raise LoadError(f"{file.uri} {cause}")
        file = file._replace(size=text.seek(0, 2))
        context = replace(context, options=options.model_copy(update=_AS_WRITTEN))
        kind = Csv.of(file, text, context, tuple(to_csv.LINE_ENDS.items()))
        yield _Sheet(kind, Input(Part(file, 0, file.size), text), context, json.loads(last))
