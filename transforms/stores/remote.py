"""Gives the object stores their uploads by way of the disk, and their deletes in parallel."""

import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from beamload.transforms.records.errors import LoadError
from beamload.transforms.stores.base import Store, StoredFile
from beamload.transforms.stores.local import LocalStore

_DELETES_AT_ONCE = 16


class RemoteStore(Store):
    @abstractmethod
    def _upload(self, path: Path, uri: str) -> None:
        """Stores a whole local file."""

    @abstractmethod
    def _upload_if(self, path: Path, uri: str, seen: StoredFile | None) -> None:
        """Stores a whole local file on the condition of `create_if`."""

    @abstractmethod
    def _delete(self, uri: str) -> None:
        """Removes one file, if it is there."""

    def create(self, uri: str) -> AbstractContextManager[BinaryIO]:
        return _buffered(uri, lambda path: self._upload(path, uri))

    def create_if(self, uri: str, seen: StoredFile | None) -> AbstractContextManager[BinaryIO]:
        return _buffered(uri, lambda path: self._upload_if(path, uri, seen))

    def copy_version(self, source: Store, file: StoredFile, target: str) -> None:
        if not isinstance(source, LocalStore):
            super().copy_version(source, file, target)
            return
        with source.unchanged(file) as path:
            self._upload(path, target)

    def delete(self, uris: Iterable[str]) -> None:
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(self._delete, uris))


@contextmanager
def _buffered(uri: str, upload: Callable[[Path], None]) -> Iterator[BinaryIO]:
    # By way of the disk, so that memory stays flat and a broken upload can start again.
    with tempfile.TemporaryDirectory(prefix="beamload-") as folder:
        path = Path(folder, "upload")
        try:
            with path.open("wb") as stream:
                yield stream
        except OSError as error:
            raise LoadError(
                f"Cannot buffer {uri} in {tempfile.gettempdir()}: {error.strerror or error}. "
                "Free some space there, or set TMPDIR."
            ) from error
        upload(path)
