"""The files that a load enters in the ledger. They travel one by one, beside its receipts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from beamload.transforms.records.tally import Tally
from beamload.transforms.stores import StoredFile
from beamload.transforms.stores.checksums import Term
from beamload.transforms.warehouses.base import Warehouse
from beamload.transforms.warehouses.ledger import Load


class Source(NamedTuple):
    file: StoredFile
    replaces: bool = False
    """Its earlier rows are to go."""


Listing = Iterable[Source | Term]
"""A load's sources, with the terms of the checksums that were taken while reading."""


def gathered(sources: Listing) -> tuple[tuple[StoredFile, ...], tuple[str, ...]]:
    """The files in order, each with its checksum, and the names of those that replace rows."""
    files, replacing, terms = list[StoredFile](), [], dict[str, Term]()
    for item in sources:
        if isinstance(item, Term):
            terms[item.uri] = terms[item.uri].plus(item) if item.uri in terms else item
        else:
            files.append(item.file)
            replacing += [item.file.uri] * item.replaces
    for place, file in enumerate(files):
        if term := terms.pop(file.uri, None):
            files[place] = file._replace(checksum=term.checksum(file))
    return tuple(sorted(files)), tuple(sorted(replacing))


def note_copies(
    new: Sequence[StoredFile], earlier: Sequence[Load], warehouse: Warehouse, tally: Tally
) -> None:
    checksums = {file.checksum for file in new if file.checksum}
    loads = warehouse.with_files(earlier, "file_checksum", checksums)
    files = {file.uri: file for load in loads for file in load.files}
    files.update((file.uri, file) for file in new)
    copies = Counter((file.size, file.checksum) for file in files.values())
    for file in new:
        if file.size and file.checksum and copies[file.size, file.checksum] > 1:
            tally.note("has the same bytes as another file that was loaded.", file.uri)
