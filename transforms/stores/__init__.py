"""Where files live. Callers use these functions; each store is a module and a line below."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, BinaryIO

from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError, UsageError
from beamload.transforms.stores.base import Changed, RangedReader, Store, StoredFile
from beamload.transforms.stores.local import LocalStore
from beamload.transforms.stores.sql_files import names_sql_file

__all__ = [
    "Changed",
    "Store",
    "StoredFile",
    "is_local",
    "local_copy",
    "names_sql_file",
    "normalize",
    "open_file",
    "read_bytes",
    "require",
    "store_for",
    "write_bytes",
]

_AZURE = r"(az|azfs|abfss?|wasbs?)://|https://[^/]+\.(blob|dfs)\.(core|fabric)\.|/az/"
_STORES = {
    r"gs://": "gcs:GcsStore",
    _AZURE: "azure.store:AzureStore",
    r"(?!file:)\w[\w+.-]+://": "beam:BeamStore",
    r"": "local:LocalStore",
}
_NO_ACCESS = Access.model_construct()
_SECRET = re.compile(
    r"AccountKey=|SharedAccessSignature=|^\w+://[^/]*:[^/]*@"
    r"|^(\w+://|/az/).*[?&](amp;)?(sig|[\w-]*signature)=",
    re.I,
)


def _store_class(address: str) -> type[Store]:
    # Asked several times for each file, and only the start of an address decides.
    is_path = address.startswith("/") and not address.lower().startswith("/az/")
    return LocalStore if is_path else _class_for("/".join(address.split("/", 3)[:3]))


@lru_cache(maxsize=256)
def _class_for(address: str) -> type[Store]:
    name = next(name for start, name in _STORES.items() if re.match(start, address, re.I))
    store: type[Store] = resolve_name(f"{__name__}.{name}")
    return store


@cache
def _shared(store: type[Store], access: Access) -> Store:
    return store(access)


def store_for(uri: str, access: Access) -> Store:
    """The store of a normalized URI. Any options that extend `Access` will do."""
    kind = _store_class(uri)
    return _shared(kind, _NO_ACCESS if kind is LocalStore else access.only_access())


def normalize(address: str) -> str:
    if _SECRET.search(address):
        raise UsageError(
            "An address holds a key, a password or a signature, which would show in logs and the "
            "ledger. Leave it out, and give a reference to it, as in --azure-credential env:NAME."
        )
    return _store_class(address).normalize(address)


def is_local(address: str) -> bool:
    return _store_class(address) is LocalStore


def require(address: str, access: Access) -> StoredFile:
    uri = normalize(address)
    if file := store_for(uri, access).stat(uri):
        return file
    raise LoadError(f"{uri} does not exist. Check the name.")


def read_bytes(address: str, access: Access) -> bytes:
    file = require(address, access)
    return b"".join(store_for(file.uri, access).blocks(file))


def write_bytes(address: str, data: bytes, access: Access) -> None:
    uri = normalize(address)
    with store_for(uri, access).create(uri) as stream:
        stream.write(data)


@contextmanager
def local_copy(address: str, access: Access) -> Iterator[Path]:
    """The file as a path on this machine, under its own name, for as long as the block runs."""
    file = require(address, access)
    if is_local(file.uri):
        yield Path(file.uri)
        return
    with tempfile.TemporaryDirectory(prefix="beamload-") as folder:
        path = Path(folder, file.uri.rpartition("/")[2])
        with path.open("wb") as stream:
            stream.writelines(store_for(file.uri, access).blocks(file))
        yield path


def open_file(file: StoredFile, access: Access) -> BinaryIO:
    """A seekable stream that makes one request for each read and never reads ahead."""
    stream: Any = RangedReader(file.size, partial(store_for(file.uri, access).read, file))
    return stream  # type: ignore[no-any-return]
