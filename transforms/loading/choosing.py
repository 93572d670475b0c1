"""Choose: whether each file is new, known, changed or a copy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from beamload.transforms import stores
from beamload.transforms.loading.request import Request
from beamload.transforms.records.errors import LoadError, shown_name
from beamload.transforms.records.tally import Tally
from beamload.transforms.stores import StoredFile
from beamload.transforms.warehouses.ledger import WITH_SOURCE

_AT_ONCE = 16


class Known(NamedTuple):
    file: StoredFile
    """As it was when it was last loaded."""
    reading: str
    """The ledger's digest of how it was read then."""


def choose(
    files: Sequence[StoredFile],
    known: Mapping[str, Known],
    request: Request,
    reading: str,
    tally: Tally,
) -> tuple[list[StoredFile], tuple[str, ...]]:
    """The files to load, and the names of those among them that replace their earlier rows."""
    chosen, replaced, ledger = [], [], request.ledger
    for file in _with_checksums(files, known, request):
        if (name := shown_name(file.uri)) != file.uri:
            raise LoadError(
                f"The name {name} is not UTF-8, so the ledger cannot record it. Rename the file."
            )
        if (before := known.get(file.uri)) is None:
            chosen.append(file)
        elif _is_same(file, before.file) and not ledger.force:
            tally.counts.files_skipped += 1
            if before.reading.removesuffix(WITH_SOURCE) != reading:
                note = "skipped, though it was loaded with other reading options."
                tally.note(f"{note} To redo it, replace.", file.uri)
        else:
            _check_changed(before, request)
            chosen.append(file)
            if ledger.if_changed == "replace":
                replaced.append(file.uri)
                tally.note("its earlier rows were replaced.", file.uri)
            else:
                tally.note("was loaded before, and those rows stay.", file.uri)
    everything = {uri: before.file for uri, before in known.items()} | {f.uri: f for f in chosen}
    copies = Counter((file.size, file.checksum) for file in everything.values())
    for file in chosen:
        if file.size and file.checksum and copies[file.size, file.checksum] > 1:
            tally.note("has the same bytes as another file that was loaded.", file.uri)
    return chosen, tuple(replaced)


def _is_same(file: StoredFile, before: StoredFile) -> bool:
    touched = file.checksum is not None and file.checksum == before.checksum
    return file.size == before.size and (file.version == before.version or touched)


def _with_checksums(
    files: Sequence[StoredFile], known: Mapping[str, Known], request: Request
) -> Sequence[StoredFile]:
    """A file is read here only if its size cannot tell it from another, and its store cannot."""
    sizes = Counter(file.size for file in files if file.uri not in known)
    sizes.update(before.file.size for before in known.values())

    def is_doubtful(file: StoredFile) -> bool:
        if before := known.get(file.uri):
            return file.size == before.file.size and file.version != before.file.version
        return sizes[file.size] > 1 and not file.checksum

    def summed(file: StoredFile) -> StoredFile:
        like = known[file.uri].file.checksum if file.uri in known else None
        store = stores.store_for(file.uri, request.reading)
        return file._replace(checksum=store.checksum(file, like))

    if request.ledger.pushdown or not (doubtful := list(filter(is_doubtful, files))):
        return files
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        each = map if stores.is_local(doubtful[0].uri) else pool.map
        found = {file.uri: file for file in each(summed, doubtful)}
    return [found.get(file.uri, file) for file in files]


def _check_changed(before: Known, request: Request) -> None:
    uri, table = before.file.uri, request.warehouse.name
    if request.ledger.if_changed == "fail" and not request.ledger.force:
        raise LoadError(
            f"{uri} has changed since it was loaded into {table}. Pass --if-changed append to "
            "add all its rows, --if-changed replace to swap its earlier rows for them, or use "
            "--if-exists merge or replace."
        )
    if request.ledger.if_changed == "replace" and not before.reading.endswith(WITH_SOURCE):
        raise LoadError(
            f"{uri} was loaded into {table} without --source-columns, so its earlier rows cannot "
            "be found. Load all files once with --if-exists replace --source-columns."
        )
