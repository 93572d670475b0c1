"""Any other scheme that Beam's `FileSystems` knows, such as s3:// and hdfs://."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from apache_beam.io.filesystem import CompressionTypes, FileSystem
from apache_beam.io.filesystems import FileSystems

from beamload.transforms.records.errors import LoadError, UsageError
from beamload.transforms.stores.base import Changed, StoredFile, replaced_error
from beamload.transforms.stores.remote import RemoteStore

_AS_STORED = {"compression_type": CompressionTypes.UNCOMPRESSED}


class BeamStore(RemoteStore):
    @staticmethod
    def normalize(address: str) -> str:
        scheme, _, rest = address.partition("://")
        if scheme.lower() not in {system.scheme() for system in FileSystem.get_all_subclasses()}:
            raise UsageError(
                f"Files cannot be read from {scheme}:// addresses. Use a local path, gs://, az://, "
                "or a scheme of Beam's, such as s3:// with apache-beam[aws] installed."
            )
        return f"{scheme.lower()}://{rest}"

    def list(self, prefix: str) -> Iterator[StoredFile]:
        return (file for file in _matching(prefix, "**") if file.uri.startswith(prefix))

    def stat(self, uri: str) -> StoredFile | None:
        return next((file for file in _matching(uri, "") if file.uri == uri), None)

    def read(self, file: StoredFile, start: int, end: int) -> bytes:
        try:
            with _explained("read", file.uri), FileSystems.open(file.uri, **_AS_STORED) as stream:
                stream.seek(start)
                data: bytes = stream.read(end - start)
        finally:
            # Beam cannot pin a read to a version, so look afterwards.
            now = self.stat(file.uri)
            if now is None or now.version != file.version:
                raise replaced_error(file)
        return data

    def move(self, source: str, target: str) -> None:
        with _explained("write", target):
            FileSystems.rename([source], [target])

    def _upload(self, path: Path, uri: str) -> None:
        with (
            _explained("write", uri),
            path.open("rb") as source,
            FileSystems.create(uri, **_AS_STORED) as target,
        ):
            shutil.copyfileobj(source, target)

    def _upload_if(self, path: Path, uri: str, seen: StoredFile | None) -> None:
        now = self.stat(uri)
        if (now and now.version) != (seen and seen.version):
            raise Changed(uri)
        self._upload(path, uri)

    def _delete(self, uri: str) -> None:
        with _explained("delete", uri):
            if FileSystems.exists(uri):
                FileSystems.delete([uri])


def _matching(name: str, ending: str) -> Iterator[StoredFile]:
    # Beam has no way to escape a wildcard, so one in a name stands for any character.
    pattern = re.sub(r"[*\[\]]", "?", name) + ending
    with _explained("list", name):
        found = FileSystems.match([pattern])[0].metadata_list
    for file in sorted(found, key=lambda file: file.path):
        if not file.path.endswith("/"):
            size = file.size_in_bytes
            yield StoredFile(
                file.path,
                size,
                f"{size}-{file.last_updated_in_seconds}",
                None,
                file.last_updated_in_seconds,
            )


@contextmanager
def _explained(verb: str, uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file system raises its own client's errors.
        raise LoadError(
            f"Cannot {verb} {uri}: {error}. Check the name, and Beam's options for this scheme."
        ) from error
