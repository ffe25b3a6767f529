"""A disk that fails on request, at any call that touches a file under one folder."""

import builtins
import errno
import io
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from keepwarm.engine.sessions.format.disk import on_disk

CALLS = ("listdir", "mkdir", "replace", "rename", "scandir", "stat", "unlink", "utime")
FILE_CALLS = ("read", "readinto", "write", "writelines", "truncate")


class Killed(BaseException):
    pass


class Disk:
    def __init__(self, folder):
        self.folder = str(folder)
        self.capacity = None  # bytes
        self.faults = 0  # that have happened
        self.on_call = lambda name, path: None
        self._countdown, self._fault, self._is_dead, self._is_on = None, None, False, False

    def fail(self, fault, after=0):
        """With an errno, once. With `Killed`, for good: a dead process cleans nothing up."""
        self._countdown, self._fault = after, fault

    def mend(self):
        self._countdown, self._is_dead = None, False

    def fill(self):
        self.capacity = self.used()

    def used(self):
        with self._switched(on=False):
            files = (path for path in Path(self.folder).rglob("*") if path.is_file())
            return sum(on_disk(path.stat().st_size) for path in files)

    @contextmanager
    def in_use(self):
        with ExitStack() as stack:
            for name in CALLS:
                stack.enter_context(mock.patch.object(os, name, self._watched(name)))
            opener = self._opener(io.open)
            for module in builtins, io:
                stack.enter_context(mock.patch.object(module, "open", opener))
            stack.enter_context(self._switched(on=True))
            yield self

    def call(self, name, path):
        if not (self._is_on and str(path).startswith(self.folder)):
            return
        self.on_call(name, str(path))
        if self._is_dead:
            raise Killed
        if self._countdown is not None:
            self._countdown -= 1
            if self._countdown < 0:
                self._countdown, self._is_dead = None, self._fault is Killed
                self.faults += 1
                raise Killed if self._is_dead else OSError(self._fault, os.strerror(self._fault))

    def require_room(self, file, size):
        growth = on_disk(file.tell() + size) - on_disk(file.tell())
        if self.capacity is not None and self.used() + growth > self.capacity:
            self.faults += 1
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def _switched(self, on):
        before, self._is_on = self._is_on, on
        try:
            yield
        finally:
            self._is_on = before

    def _watched(self, name):
        real = getattr(os, name)

        def watched(path, *arguments, **options):
            self.call(name, path)
            return real(path, *arguments, **options)

        return watched

    def _opener(self, real):
        def opener(path, *arguments, **options):
            self.call("open", path)
            file = real(path, *arguments, **options)
            return File(self, file) if str(path).startswith(self.folder) else file

        return opener


class File:
    def __init__(self, disk, file):
        self._disk, self._file = disk, file

    def __getattr__(self, name):
        if name in FILE_CALLS:
            self._disk.call(name, self._file.name)
        return getattr(self._file, name)

    def writelines(self, chunks):
        for chunk in chunks:
            self._disk.require_room(self._file, len(chunk))
            self.write(chunk)
            self._file.flush()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
