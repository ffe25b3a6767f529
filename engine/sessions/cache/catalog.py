"""What a worker knows of its folder: the tree, kept in step with the files and their faults."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from keepwarm.engine.ipc.messages import FilesChanged
from keepwarm.engine.ipc.quota import Adopted, Damaged, Quota
from keepwarm.engine.sessions.cache.match import NO_FILLER, Filler, TokenBytes
from keepwarm.engine.sessions.cache.tree import ORIGIN, Point, Span, Tree
from keepwarm.engine.sessions.format import disk, names
from keepwarm.engine.sessions.format.container import DamagedError
from keepwarm.engine.sessions.format.names import Checkpoint, Entry, Segment

Result = TypeVar("Result")


class TreeChangedError(Exception):
    """A walk met a fault, which has changed the tree under it."""


class Catalog:
    """Only the step loop may use it."""

    def __init__(self, folder: Path, token_bytes: TokenBytes, quota: Quota) -> None:
        self.folder = folder
        self.tree = Tree(self._tokens_of, token_bytes)
        self._fault: str | None = None  # the last one that a reply has yet to mention
        self._quota = quota
        self._tokens: dict[str, list[int]] = {}
        self._set_aside: dict[str, Entry] = {}  # by name; they could not be read just now
        self._failures: Counter[str] = Counter()
        self._listed = False
        self.retry()

    def retry(self) -> None:
        """Give what could not be read another chance."""
        while self._set_aside:
            self.tree.add(self._set_aside.popitem()[1])
        if not self._listed:
            with suppress(OSError):
                listing = os.listdir(self.folder) if self.folder.exists() else []  # noqa: PTH208
                entries = list(filter(None, map(names.parse, listing)))
                # Parents first, so that none is an orphan for a while.
                for entry in sorted(entries, key=lambda e: isinstance(e, Segment) and e.start):
                    self.tree.add(entry)
                self._listed = True

    def retry_first_failures(self) -> None:
        """Before a range is written a second time: the error may have passed."""
        for name in [name for name in self._set_aside if self._failures[name] == 1]:
            self.tree.add(self._set_aside.pop(name))

    def take_fault(self) -> str | None:
        fault, self._fault = self._fault, None
        return fault

    def apply(self, changes: FilesChanged) -> None:
        added = list(filter(None, map(names.parse, changes.added)))
        renamed = {entry.id for entry in added if isinstance(entry, Segment)}
        for entry in filter(None, map(names.parse, changes.removed)):
            if isinstance(entry, Checkpoint) or entry.id not in renamed:
                self.remove(entry)
            self._set_aside.pop(entry.name, None)
        for entry in added:
            self.add(entry)

    def add(self, entry: Entry, tokens: list[int] | None = None) -> None:
        self.tree.add(entry)
        if isinstance(entry, Segment):
            self._tokens.pop(entry.id, None)
            if tokens:
                self._tokens[entry.id] = tokens

    def remove(self, entry: Entry) -> None:
        self.tree.remove(entry)
        if isinstance(entry, Segment):
            self._tokens.pop(entry.id, None)

    def cover(self, tokens: list[int], since: Point = ORIGIN) -> list[Span]:
        return self._past_faults(lambda: self.tree.cover(tokens, since))

    def last_end(self, tokens: list[int]) -> Point:
        return self._past_faults(lambda: self.tree.last_end(tokens))

    def checkpoints(self, tokens: list[int]) -> list[Checkpoint]:
        return self._past_faults(lambda: self.tree.checkpoints(tokens))

    def align_tokens(
        self, prompt: list[int], session: str, filler: Filler = NO_FILLER
    ) -> tuple[int, list[int]]:
        return self._past_faults(lambda: self.tree.align_tokens(prompt, session, filler))

    def adopt_orphans(self, tokens: list[int]) -> None:
        """Tell the manager what they depend on, now that the gap before them is filled."""
        absent = {entry.id for entry in self._set_aside.values() if isinstance(entry, Segment)}
        for orphan, parent in self._past_faults(lambda: list(self.tree.orphans_along(tokens))):
            if orphan.parent not in absent:
                self._quota.tell(Adopted(orphan.id, parent.id))

    def found_damaged(self, entry: Entry, sound: int = 0) -> None:
        """`sound` is how many of a segment's rows are."""
        self._fault = "a damaged or missing file was skipped"
        if isinstance(entry, Checkpoint) or not sound:
            self.remove(entry)
        elif (known := self.tree.segments.get(entry.id)) and sound < known.length:
            self.add(known._replace(length=sound))
        self._quota.tell(Damaged(entry.name))

    def found_unreadable(self, entry: Entry, error: Exception) -> None:
        cause = error.strerror if isinstance(error, OSError) else error
        self._fault = f"a stored file could not be read ({cause})"
        known = self.tree.segments.get(entry.id) if isinstance(entry, Segment) else entry
        if known:
            self._set_aside[known.name] = known
            self._failures[known.name] += 1
            self.remove(known)

    def _tokens_of(self, segment: Segment) -> list[int]:
        if segment.id not in self._tokens:
            try:
                with disk.open_segment(self.folder, segment) as file:
                    tokens = file.tokens()[: segment.length]
            except DamagedError:
                tokens = []
            except disk.UNREADABLE as error:
                self.found_unreadable(segment, error)
                raise TreeChangedError from error
            if len(tokens) < segment.length:
                self.found_damaged(segment, len(tokens))
                raise TreeChangedError
            self._tokens[segment.id] = tokens
        return self._tokens[segment.id]

    def _past_faults(self, look_up: Callable[[], Result]) -> Result:
        while True:
            with suppress(TreeChangedError):
                return look_up()
