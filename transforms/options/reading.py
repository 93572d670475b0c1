"""Options of every reader."""

import codecs
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from beamload.transforms.options.access import Access
from beamload.transforms.options.base import Duration, Options, Texts
from beamload.transforms.options.writing import RejectOptions

# Flex Templates cannot pass an empty value, nor easily a comma or a space.
_CHARACTER_NAMES = {
    **{"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"},
    **{"space": " ", "backslash": "\\", "none": ""},
}
_FORMAT_NAMES = {"jsonl": "json", "ndjson": "json", "newline_delimited_json": "json"}

_DATE_CODES = "YymbBdjaAHIMSfpz"
_DATE_WORD = re.compile(
    r"(?P<Y>YYYY)|(?P<y>YY)|(?P<B>MMMM|MONTH)|(?P<b>MMM|MON)|(?P<M>(?<=:)M[MI])|(?P<m>MM?)"
    r"|(?P<d>DD?)|(?P<H>HH(?:24)?)|(?P<S>SS)",
    re.I,
)


def _strptime_format(text: str) -> str:
    if text == "%s":
        return text
    if "%" not in text:
        text = _DATE_WORD.sub(lambda match: f"%{match.lastgroup}", text)
    codes = "".join(re.findall("%(.)", text))
    whole = re.search("[Yy]", codes) and re.search("d.*[mbB]|[mbB].*d|j", codes)
    if not whole or len(set(codes)) < len(codes) or set(codes) - set(_DATE_CODES):
        raise ValueError("give a day, a month and a year, as in DD/MM/YYYY or %d/%m/%Y %H:%M")
    if re.match(r"%Y\W%d", text):
        raise ValueError("a date that starts with the year is always read with the month next")
    return text


class ListOptions(Options):
    """The options that decide which files a source stands for."""

    if_no_files: Literal["fail", "skip"] = Field(
        default="fail", description="What to do if a source matches no file."
    )
    no_partition_columns: bool = Field(
        default=False, description="Do not make columns of folders that are named KEY=VALUE."
    )
    exclude: Texts = Field(
        default=(), description="Pattern of names, folders or paths to leave out, such as *.bak."
    )
    latest: bool = Field(
        default=False,
        description="Take only the last file by name, or the last KEY=VALUE folder: the newest "
        "of several dated snapshots.",
    )
    min_age: Duration = Field(
        default=None, description="Leave files younger than this, such as 10m, for a later run."
    )


class ParseOptions(Options):
    """The options that decide which rows a file's bytes give."""

    format: Literal["csv", "tsv", "json", "avro", "parquet", "orc", "datastore_backup"] | None = (
        Field(
            default=None,
            description="The files' format; the last two need --pushdown. "
            "Default: from the content or extension.",
        )
    )
    delimiter: str | None = Field(
        default=None, description="CSV field separator, of any length. Default: detected."
    )
    quote: str = Field(default='"', description="CSV quote character; '' or none for none.")
    escape: str | None = Field(
        default=None,
        description="CSV character that makes a quote, separator or line end after it plain text; "
        "none for none. Default: a backslash, if only that reading fits.",
    )
    encoding: str = Field(
        default="utf-8", description="Encoding of text that has no byte order mark."
    )
    skip_leading_rows: int | None = Field(
        default=None,
        ge=0,
        description="CSV rows above the data, the header being the last of them.",
    )
    header_row: int | None = Field(
        default=None,
        ge=1,
        description="Which of the --skip-leading-rows has the names, if not the last.",
    )
    skip_trailing_rows: int | None = Field(
        default=None,
        ge=0,
        le=10_000,
        description="CSV rows to leave out at the end of each file. Default: totals and remarks.",
    )
    sheet: str | None = Field(
        default=None, description="The name of a workbook's sheet. Default: its only filled one."
    )
    no_header: bool = Field(
        default=False, description="CSV has no header: columns bind by position."
    )
    null_marker: Texts = Field(
        default=(), description="CSV text that means NULL, besides an empty field."
    )
    date_format: Texts = Field(
        default=(),
        description="How dates are spelled, such as %d/%m/%Y or DD/MM/YYYY; "
        "%s for seconds since 1970. Repeat it for columns that are spelled differently.",
    )
    rename: Texts = Field(
        default=(),
        description="OLD=NEW: load a column of the files under another name. "
        "A file that lacks it is read as it is.",
    )
    first_year: int | None = Field(
        default=None,
        ge=1,
        le=9900,
        description="The earliest year that two digits can mean: with 1950, 49 is 2049.",
    )
    decimal_separator: Literal[".", ","] | None = Field(
        default=None,
        description="The decimal mark, for numbers such as 1,234 that can be read in two ways.",
    )
    records_path: str | None = Field(
        default=None,
        min_length=1,
        description="The keys that lead to the array of records in a JSON document, as in a.b.",
    )
    allow_jagged_rows: bool = Field(
        default=False, description="Read the missing last fields of a CSV row as NULL."
    )
    ignore_unknown_values: bool = Field(
        default=False,
        description="Drop columns that the schema or table lacks, and extra CSV fields.",
    )

    @model_validator(mode="after")
    def _header_is_skipped(self) -> Self:
        if self.header_row and (self.no_header or self.header_row > (self.skip_leading_rows or 0)):
            raise ValueError(
                f"--header-row needs --skip-leading-rows {self.header_row} or more, and a header"
            )
        return self

    @field_validator("format", mode="before")
    @classmethod
    def _format_name(cls, name: Any) -> Any:
        return _FORMAT_NAMES.get(name.lower(), name.lower()) if isinstance(name, str) else name

    @field_validator("delimiter")
    @classmethod
    def _separator(cls, text: str | None) -> str | None:
        text = text and _CHARACTER_NAMES.get(text.lower(), text)
        if text and re.search("[\0\r\n\ud800-\udfff]", text):
            raise ValueError("give characters other than a line break")
        return text

    @field_validator("quote", "escape")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        text = text and _CHARACTER_NAMES.get(text.lower(), text)
        if text and (len(text) > 1 or not text.isascii() or text in "\0\r\n"):
            raise ValueError("give one ASCII character other than a line break")
        return text

    @field_validator("date_format")
    @classmethod
    def _strptime_formats(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_strptime_format(text) for text in texts if text))

    @field_validator("rename")
    @classmethod
    def _pairs_of_names(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        pairs = [text.rpartition("=") for text in texts]
        if not all(old.strip() and new.strip() for old, _, new in pairs):
            raise ValueError(
                "give the name in the files and the new one, as in 'Net Amount=Amount'"
            )
        if len({old.strip() for old, _, _ in pairs}) < len(pairs):
            raise ValueError("give each column one new name")
        return tuple(f"{old.strip()}={new.strip()}" for old, _, new in pairs)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding; try cp1252 or utf-16") from None
        return codecs.lookup(name).name


class ReadOptions(ListOptions, ParseOptions, RejectOptions, Access):
    schema_: Any = Field(
        default=None,
        alias="schema",
        description="Column types, as name:TYPE,... or a JSON or YAML file. "
        "Columns that it leaves out are inferred.",
    )
    source_columns: bool = Field(
        default=False, description="Add _source_file and _source_line to every row."
    )
    split_size: int | None = Field(
        default=None,
        gt=0,
        description="The most bytes of input in one piece of work. "
        "By default up to 32 MiB, and more in a very large load.",
    )
