"""What a shared store must do, and a folder that does it."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from keepwarm.engine.state import files
from keepwarm.engine.state.files import Data
from keepwarm.engine.types.errors import StateError


class Object(NamedTuple):
    key: str
    size: int
    modified: float


class Objects(Protocol):
    """For any thread. Every failure that may pass is an OSError."""

    def check(self) -> None:
        """Raises StateError if the store is set up wrongly."""

    def under(self, folder: str, after: str = "") -> Iterator[Object]:
        """At any depth, those whose keys sort after `after`. `folder` is empty or ends in /."""

    def get(self, key: str, most: int) -> bytes | None:
        """Up to that many of its bytes. None if there is no such object."""

    def put(self, key: str, chunks: Sequence[Data] = ()) -> None:
        """It appears whole or not at all."""

    def delete(self, keys: Iterable[str]) -> None: ...


class Folder:
    def __init__(self, path: Path, version: str) -> None:
        self._path, self._root = path, path / version

    def check(self) -> None:
        try:
            for folder in self._path, self._root:
                folder.mkdir(mode=0o700, exist_ok=True)
            if not os.access(self._root, os.R_OK | os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        except (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError) as error:
            raise StateError(
                f"The shared store {self._path} cannot be used: {error.strerror}. "
                "Give shared_store a folder that is mounted, and that this user may write to."
            ) from error

    def under(self, folder: str, after: str = "") -> Iterator[Object]:
        try:
            listing = list(os.scandir(self._root / folder))
        except FileNotFoundError:
            self._path.stat()  # A store that has gone is not an empty one.
            return
        for entry in listing:
            if entry.is_dir(follow_symlinks=False):
                yield from self.under(f"{folder}{entry.name}/", after)
            elif folder + entry.name > after:
                with suppress(FileNotFoundError):
                    yield Object(folder + entry.name, entry.stat().st_size, entry.stat().st_mtime)

    def get(self, key: str, most: int) -> bytes | None:
        with suppress(FileNotFoundError), (self._root / key).open("rb") as file:
            return file.read(min(most, os.fstat(file.fileno()).st_size))
        return None

    def put(self, key: str, chunks: Sequence[Data] = ()) -> None:
        self._root.mkdir(mode=0o700, exist_ok=True)
        (path := self._root / key).parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, chunks)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)
            with suppress(OSError):  # at the first that is not empty
                for folder in Path(key).parents[:-2]:
                    (self._root / folder).rmdir()
