"""Bytes to Arrow. Each format is a module and a line below."""

import re
from pkgutil import resolve_name
from typing import BinaryIO

from beamload.transforms.formats.base import Context, Format
from beamload.transforms.formats.text import Text
from beamload.transforms.records.errors import LoadError
from beamload.transforms.stores import StoredFile

_FORMATS = {
    "csv": "csv.format:Csv",
    "tsv": "csv.format:Csv",
    "json": "json.format:Json",
    "avro": "avro.format:Avro",
    "parquet": "parquet:Parquet",
}
_EXTENSIONS = {name: name for name in _FORMATS} | {
    "jsonl": "json",
    "ndjson": "json",
    "geojson": "json",
    "parq": "parquet",
}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|zst|zstd|xz)$", re.I)
_SIGNATURES = {rb"(?s)PAR[1E].{0,3}[\x00-\x08\x0e-\x1f]": "parquet", rb"Obj[\x00-\x01]": "avro"}
_UNREADABLE = {
    rb"PK\x03\x04": "a ZIP archive or an Excel workbook. Unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    rb"ORC[\x00-\x1f]": "an ORC file, which only BigQuery reads, with --pushdown",
    rb"%PDF-": "a PDF. Export its table as CSV",
}


def format_of(file: StoredFile, stream: BinaryIO, context: Context) -> Format:
    """By `--format`, else by the file's signature, its extension or its first character."""
    stream.seek(0)
    start = stream.read(8)
    for signature, what in _UNREADABLE.items():
        if re.match(signature, start):
            raise LoadError(f"{file.uri} is {what}.")
    signed = next((name for sign, name in _SIGNATURES.items() if re.match(sign, start)), None)
    name = context.options.format or signed or _EXTENSIONS.get(extension(file.uri))
    if signed and name != signed:
        raise LoadError(f"{file.uri} is {signed}, not {name}. Leave --format out, or mend it.")
    if name is None:
        head, _ = Text.of(file, stream, context.options).head(file, stream)
        name = "json" if re.match(rb'\s*(\{\s*["}]|\[\s*[{\]])', head) else "csv"
    kind: type[Format] = resolve_name(f"{__name__}.{_FORMATS[name]}")
    return kind.of(file, stream, context)


def extension(uri: str) -> str:
    """Of `a.CSV.gz` it is `csv`."""
    return _COMPRESSED.sub("", uri).rpartition(".")[2].lower()


def is_compressed(uri: str) -> bool:
    return bool(_COMPRESSED.search(uri))


def stem(uri: str) -> str:
    name = _COMPRESSED.sub("", uri.rstrip("/").rpartition("/")[2])
    return name.rpartition(".")[0] or name
