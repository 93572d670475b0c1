"""Bytes to Arrow. Each format is a module and a line below."""

import re
from pkgutil import resolve_name
from typing import BinaryIO

from beamload.transforms.formats.base import Context, Format
from beamload.transforms.formats.text import HEAD_SIZE, PLAIN, Text
from beamload.transforms.records.errors import LoadError
from beamload.transforms.stores import StoredFile

_FORMATS = {
    "csv": "csv.format:Csv",
    "tsv": "csv.format:Csv",
    "json": "json.format:Json",
    "avro": "avro.format:Avro",
    "parquet": "parquet:Parquet",
    "zip": "archive:Archive",
    "xlsx": "xlsx.format:Workbook",
}
_EXTENSIONS = {name: name for name in _FORMATS} | {
    "jsonl": "json",
    "ndjson": "json",
    "geojson": "json",
    "parq": "parquet",
    "xlsx": "zip",
}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|zst|zstd|xz)$", re.I)
_SIGNATURES = {rb"(?s)PAR[1E].{0,3}[\x00-\x08\x0e-\x1f]": "parquet", rb"Obj[\x00-\x01]": "avro"}
_FETCH = "not the data. Fetch the file again"
_UNREADABLE = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as plain .xlsx or CSV",
    rb"ORC[\x00-\x1f]": "an ORC file, which only BigQuery reads, with --pushdown",
    rb"%PDF-": "a PDF. Export its table as CSV",
    rb"(?s:.{257})ustar[\0 ]": "a tar archive. Unpack it, or pack its files as .zip",
    rb"7z\xbc\xaf|Rar!\x1a|PK\x03\x04": "an archive of a kind that is not read. Unpack it",
    rb"\s*(?i:<(?:!doctype\s|!--|\?xml|(?:html|head|body|title|h1|table|div|error)[\s>]))": (
        f"HTML or XML, such as an error page, {_FETCH}"
    ),
    rb"(?i:(?:HTTP/\S+ |error:? )?(?:[45]\d\d\W+)?(?:not found|forbidden|unauthorized|access denied"
    rb"|bad (?:gateway|request)|service unavailable|internal server error)\W*\Z)": (
        f"a server's error message, {_FETCH}"
    ),
    rb"version https://(?:git-lfs|hawser)\.": "a Git LFS pointer, not the data. Run git lfs pull",
    rb"[./]*(?:git/)?annex/objects/": "a git-annex pointer, not the data. Run git annex get",
    rb"outs:\s+- (?:md5|hash)": "a DVC pointer, not the data. Run dvc pull",
    rb"(?:#.*\n)*?#Fields: ": (
        "a W3C extended log, which is not read. Make its #Fields line a header, without the other "
        "lines that start with #"
    ),
}
_ANY_UNREADABLE = re.compile(b"|".join(b"(%s)" % signature for signature in _UNREADABLE))
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
_JSON_OBJECT = re.compile(rb'\s*\[?\s*\{\s*"[^"\n]*"\s*:')
_ABOUT_DATA = re.compile(
    r"(?i)(read_?me([-_][^.]*|\.html?|\.pdf)?|licen[cs]e|copying|changelog|(md5|sha\d*)sums?|checksums?)"
    r"(?<!\.csv)(\.txt)?|(.*[-_.])?manifest(-files|-summary)?(\.(json|txt|xml|ya?ml))?"
    r"|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|md5|md5sum|sha\d*(sum)?|crc|checksum|sig|avsc|done|ok|ready|success|trigger)"
)


def format_of(file: StoredFile, stream: BinaryIO, context: Context, name: str = "") -> Format:
    """By `--format`, else by the file's signature, its extension or its first character."""
    name = name or _name(file, stream, context)
    kind: type[Format] = resolve_name(f"{__name__}.{_FORMATS[name]}")
    return kind.of(file, stream, context)


def _name(file: StoredFile, stream: BinaryIO, context: Context) -> str:
    given = context.options.format
    stream.seek(0)
    start = stream.read(1024)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if signed := next((name for sign, name in _SIGNATURES.items() if re.match(sign, start)), None):
        if given not in (None, signed):
            raise LoadError(f"{file.uri} is {signed}, not {given}. Leave --format out, or mend it.")
        return signed
    _refuse_unreadable(file, start)
    name = given or _EXTENSIONS.get(extension(file.uri))
    text = Text.of(file, stream, context.options)
    if name is None or text != PLAIN:
        start = text.head(file, stream, 1024 if name else HEAD_SIZE)[0]
        _refuse_unreadable(file, start)
    if not given and name in ("csv", "tsv") and _JSON_OBJECT.match(start):
        raise LoadError(
            f"{file.uri} holds JSON, which may be an error message. Fetch the file again, or pass "
            "--format json."
        )
    return name or ("json" if _JSON.match(start) else "csv")


def _refuse_unreadable(file: StoredFile, start: bytes) -> None:
    if found := _ANY_UNREADABLE.match(start):
        raise LoadError(f"{file.uri} is {[*_UNREADABLE.values()][(found.lastindex or 1) - 1]}.")


def describes_data(name: str) -> bool:
    """Whether it is a README, a manifest, a list of checksums or the like."""
    return bool(_ABOUT_DATA.fullmatch(name.rpartition("/")[2]))


def extension(uri: str) -> str:
    """Of `a.CSV.gz` it is `csv`."""
    return _COMPRESSED.sub("", uri).rpartition(".")[2].lower()


def is_compressed(uri: str) -> bool:
    return bool(_COMPRESSED.search(uri))


def stem(uri: str) -> str:
    name = _COMPRESSED.sub("", uri.rstrip("/").rpartition("/")[2])
    return name.rpartition(".")[0] or name
