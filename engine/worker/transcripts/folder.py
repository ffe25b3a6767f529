"""The transcripts of chats: on disk, and the recent ones in memory too.

A file's key is its scope, its toolset and its landmarks, so one listing shows which a request may
continue. It ends with the digest of its content, and a file is never changed.
"""

import json
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from keepwarm.engine.ipc.quota import Quota, Tag, Transcribed
from keepwarm.engine.sessions.format import side_files
from keepwarm.engine.types.request import Message, Tool, ToolCall
from keepwarm.engine.worker.transcripts import migration
from keepwarm.engine.worker.transcripts.transcript import Transcript, Turn

VERSION = 2
IN_MEMORY, MOST_COMPARED = 16, 16


class Transcripts:
    """For any thread."""

    def __init__(self, state: Path, quota: Quota) -> None:
        self._folder, self._quota = state / side_files.TRANSCRIPTS, quota
        self._recent: OrderedDict[str, Transcript] = OrderedDict()  # by name
        self._lock = threading.Lock()

    def like(self, sent: Transcript, first_scope: str = "") -> dict[str, Transcript]:
        """Those that it may continue, by name. Files of version 1 have `first_scope` instead."""
        digests = {turn.digest for turn in sent.turns}

        def likeness(name: str) -> int:
            return sum(mark in digests for mark in name.split("-"))

        scopes = f"{sent.scope}-", f"{first_scope}-"
        names = filter(likeness, (name for name in self._names() if name.startswith(scopes)))
        likely = sorted(names, key=likeness, reverse=True)[:MOST_COMPARED]
        earlier = {name: self._read(name, sent) for name in likely}
        return {name: t for name, t in earlier.items() if t and (sent.is_owners or not t.is_owners)}

    def with_same_tools(self, sent: Transcript) -> Transcript | None:
        names = (name for name in self._names() if f"-{sent.toolset}-" in name)
        return next(filter(None, (self._read(name, sent) for name in names)), None)

    def keep(self, transcript: Transcript, instead_of: str = "") -> None:
        data = encode(transcript)
        parts = transcript.scope, transcript.toolset, *transcript.landmarks
        key = "-".join([*parts, xxhash.xxh3_64_hexdigest(data)])
        name = side_files.name_of(key, transcript.session.id)
        with self._lock:
            self._recent.pop(instead_of, None)
            self._recent[name] = transcript
            while len(self._recent) > IN_MEMORY:
                self._recent.popitem(last=False)
        packed = side_files.pack(data, compress=True)
        self._quota.tell(Transcribed(transcript.session, name, packed, instead_of))

    def forget(self) -> None:
        with self._lock:
            self._recent.clear()

    def _names(self) -> list[str]:
        """The recent ones first."""
        with self._lock:
            names = [*reversed(self._recent)]
        with suppress(OSError):
            names += os.listdir(self._folder)  # noqa: PTH208 - several times as fast
        return [name for name in dict.fromkeys(names) if not name.endswith(".tmp")]

    def _read(self, name: str, sent: Transcript) -> Transcript | None:
        with suppress(ValueError, TypeError, LookupError):
            return self._recent.get(name) or decode(side_files.read(self._folder / name), sent)
        return None


def encode(transcript: Transcript) -> bytes:
    return json.dumps({"version": VERSION, **vars(transcript)}, default=vars).encode()


def decode(data: bytes | None, sent: Transcript) -> Transcript | None:
    def message(fields: dict[str, Any]) -> Message:
        fields["tool_calls"] = [ToolCall(**call) for call in fields["tool_calls"]] or ()
        fields["media"] = ()
        return Message(**fields)

    fields = json.loads(data or b"")
    fields["session"] = Tag(**fields["session"])
    fields["turns"] = [turn | {"message": message(turn["message"])} for turn in fields["turns"]]
    if (version := fields.pop("version")) == 1:
        return migration.from_version_1(fields, list(map(message, fields["instructions"])), sent)
    fields["turns"] = [Turn(**turn) for turn in fields["turns"]]
    fields["tools"] = [Tool(**tool) for tool in fields["tools"]]
    return Transcript(**fields) if version == VERSION else None
