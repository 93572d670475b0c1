"""Files on this machine's disk, by absolute path."""

import os
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from beamload.transforms.records.errors import LoadError
from beamload.transforms.stores.base import Changed, Store, StoredFile, replaced_error

if sys.platform != "win32":
    import fcntl


class LocalStore(Store):
    @staticmethod
    def normalize(address: str) -> str:
        path = os.path.normpath(Path(address.removeprefix("file://")).expanduser().absolute())
        path = Path(path).as_posix().rstrip("/")
        return f"{path}/" if address.endswith("/") else path

    def list(self, prefix: str) -> Iterator[StoredFile]:
        folder, _, start = prefix.rpartition("/")
        with _explained("list", folder):
            try:
                entries = [one for one in os.scandir(f"{folder}/") if one.name.startswith(start)]
            except (FileNotFoundError, NotADirectoryError):
                return
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir():
                # A link to a folder above would list the same files for ever.
                if not Path(folder).resolve().is_relative_to(Path(entry.path).resolve()):
                    yield from self.list(f"{entry.path}/")
            elif file := self.stat(entry.path):
                yield file

    def stat(self, uri: str) -> StoredFile | None:
        with _explained("read", uri):
            try:
                status = os.stat(uri)  # noqa: PTH116 A Path would double the time of a listing.
            except (FileNotFoundError, NotADirectoryError):
                return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return StoredFile(uri, status.st_size, _version(status), None, status.st_mtime)

    def read(self, file: StoredFile, start: int, end: int) -> bytes:
        with _explained("read", file.uri):
            try:
                with Path(file.uri).open("rb") as stream:
                    stream.seek(start)
                    data = stream.read(end - start)
                    version = _version(os.fstat(stream.fileno()))
            except FileNotFoundError:
                raise replaced_error(file) from None
        if version != file.version:
            raise replaced_error(file)
        return data

    @contextmanager
    def unchanged(self, file: StoredFile) -> Iterator[Path]:
        """Gives a file's path, and raises `replaced_error` at the end unless it is this version."""
        try:
            with _explained("read", file.uri):
                yield Path(file.uri)
        finally:
            if (now := self.stat(file.uri)) is None or now.version != file.version:
                raise replaced_error(file)

    @contextmanager
    def create(self, uri: str) -> Iterator[BinaryIO]:
        with _partial(uri) as partial:
            with partial.open("wb") as stream:
                yield stream
            partial.replace(uri)

    @contextmanager
    def create_if(self, uri: str, seen: StoredFile | None) -> Iterator[BinaryIO]:
        with _partial(uri) as partial:
            with partial.open("wb") as stream:
                yield stream
            with _locked(partial.parent):
                now = self.stat(uri)
                if (now and now.version) != (seen and seen.version):
                    raise Changed(uri)
                if now:
                    _date_after(partial, Path(uri).stat().st_mtime_ns)
                partial.replace(uri)

    def move(self, source: str, target: str) -> None:
        with _explained("write", target):
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            Path(source).replace(target)

    def move_version(self, file: StoredFile, target: str) -> None:
        with _explained("write", target):
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            with _locked(Path(target).parent):
                if os.path.lexists(target):
                    raise Changed(target)
                if (now := self.stat(file.uri)) is None or now.version != file.version:
                    raise replaced_error(file)
                status = Path(file.uri).lstat()
                # A link that is moved may lead nowhere, so its content is copied.
                is_link = stat.S_ISLNK(status.st_mode)
                if not is_link and status.st_dev == Path(target).parent.stat().st_dev:
                    Path(file.uri).rename(target)
                    return
        super().move_version(file, target)

    def delete(self, uris: Iterable[str]) -> None:
        for uri in uris:
            with _explained("delete", uri):
                Path(uri).unlink(missing_ok=True)

    def remove_folder(self, folder: str) -> None:
        with suppress(OSError):
            Path(folder).rmdir()


@contextmanager
def _partial(uri: str) -> Iterator[Path]:
    """Gives a hidden name beside the file, to write under."""
    path = Path(uri).with_name(f".{uuid.uuid4().hex}.partial")
    with _explained("write", uri):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself, which leaves no file behind, even after a crash."""
    if sys.platform == "win32":
        name = uuid.uuid5(uuid.NAMESPACE_URL, str(folder.resolve()))
        with FileLock(Path(tempfile.gettempdir(), f"beamload-{name}.lock")):
            yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _date_after(path: Path, earlier_ns: int) -> None:
    """Makes a file newer than `earlier_ns`, since two writes in one tick would share a version."""
    # Some disks tick every 2 s.
    for step_ns in (1000, 2 * 10**9):
        if path.stat().st_mtime_ns <= earlier_ns:
            os.utime(path, ns=(earlier_ns + step_ns,) * 2)


def _version(status: os.stat_result) -> str:
    # The change time too, since copying tools restore the modification time.
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Check its permissions"
        if verb == "write":
            fix = "Check the folder's permissions and free space, or choose another"
        raise LoadError(f"Cannot {verb} {path}: {error.strerror or error}. {fix}.") from error
