"""Which weights this worker runs. Its files may be replaced before, during and after the load."""

import os
from contextlib import suppress

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.models.stamps import files_stamp
from keepwarm.engine.types.errors import WorkerError


class Weights:
    def __init__(self, load: Load) -> None:
        self._load = load
        self.stamp = files_stamp(load.files)
        self._descriptors: list[int] = []
        self._loaded: list[tuple[int, int]] = []

    def digest(self) -> str:
        known = self._load.weights_digest if self.stamp == self._load.weights_stamp else None
        return known or weights_digest(self._load.files)

    def confirm_loaded(self) -> None:
        """If the files are as they were before, then the digest is that of what was loaded."""
        with suppress(OSError):
            self._descriptors = [os.open(path, os.O_RDONLY) for path in self._load.files]
        self._loaded = self._facts()
        if files_stamp(self._load.files) != self.stamp:
            name = self._load.files[0].name
            raise WorkerError(f"{name} changed while it was being loaded. Send the request again.")

    def why_stale(self) -> str | None:
        """Weights are mapped, so a write to their file changes them. A rename over it does not."""
        changed = self._facts() != self._loaded
        return "the model's file has been changed since it was loaded" if changed else None

    def _facts(self) -> list[tuple[int, int]]:
        return [(status.st_size, status.st_mtime_ns) for status in map(os.fstat, self._descriptors)]
