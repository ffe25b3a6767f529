"""The transcripts of recent chats. Those of loose requests are on disk too.

A file's key is its setting and its landmarks, so one listing shows which a request may continue.
"""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from keepwarm.engine.ipc.quota import Quota, Tag, Transcribed
from keepwarm.engine.sessions.format import side_files
from keepwarm.engine.types.request import Message, ToolCall
from keepwarm.engine.worker.loose.transcript import Transcript, Turn, digest

VERSION = 1
IN_MEMORY, MOST_COMPARED = 16, 16


class Transcripts:
    """For any thread."""

    def __init__(self, state: Path, quota: Quota) -> None:
        self._folder, self._quota = state / side_files.TRANSCRIPTS, quota
        self._recent: OrderedDict[str, Transcript] = OrderedDict()  # by name
        self._lock = threading.Lock()

    def like(self, sent: Transcript) -> list[Transcript]:
        """Those that it may continue. An exact request's text is never offered to a loose one."""
        with self._lock:
            recent = {name: t for name, t in self._recent.items() if t.is_loose == sent.is_loose}
        names = [*reversed(recent), *(self._stored(sent.setting) if sent.is_loose else ())]
        digests = {turn.digest for turn in sent.turns}

        def likeness(name: str) -> int:
            setting, *landmarks, _ = name.split("-")
            return sum(mark in digests for mark in landmarks) if setting == sent.setting else 0

        likely = sorted(filter(likeness, dict.fromkeys(names)), key=likeness, reverse=True)
        earlier = (recent.get(name) or self._read(name) for name in likely[:MOST_COMPARED])
        return [each for each in earlier if each and (sent.is_owners or not each.is_owners)]

    def keeper(self, transcript: Transcript, instead_of: Transcript | None) -> Callable[[], None]:
        """A quick call that keeps it, to be made once there is a session to delete it with."""
        name, transcript = name_of(transcript), transcript.for_keeping()
        replaced = name_of(instead_of) if instead_of else ""
        data = transcript.is_loose and side_files.pack(encode(transcript), compress=True)

        def keep() -> None:
            with self._lock:
                self._recent.pop(replaced, None)
                self._recent[name] = transcript
                while len(self._recent) > IN_MEMORY:
                    self._recent.popitem(last=False)
            if data:
                self._quota.tell(Transcribed(transcript.session, name, data, replaced))

        return keep

    def forget(self) -> None:
        with self._lock:
            self._recent.clear()

    def _stored(self, setting: str) -> list[str]:
        with suppress(OSError):
            return [
                path.name for path in self._folder.glob(f"{setting}-*") if path.suffix != ".tmp"
            ]
        return []

    def _read(self, name: str) -> Transcript | None:
        with suppress(ValueError, TypeError, LookupError):
            return decode(side_files.read(self._folder / name) or b"")
        return None


def name_of(transcript: Transcript) -> str:
    whole = digest([transcript.is_loose, *(turn.digest for turn in transcript.turns)])
    key = "-".join([transcript.setting, *transcript.landmarks, whole])
    return side_files.name_of(key, transcript.session.id)


def encode(transcript: Transcript) -> bytes:
    fields = asdict(transcript)
    for message in fields["instructions"]:
        message["media"] = []
    return json.dumps({"version": VERSION, **fields}).encode()


def decode(data: bytes) -> Transcript | None:
    def message(fields: dict[str, Any]) -> Message:
        fields["tool_calls"] = [ToolCall(**call) for call in fields["tool_calls"]]
        return Message(**fields)

    if (fields := json.loads(data)).pop("version") != VERSION:
        return None
    fields["session"] = Tag(**fields["session"])
    fields["instructions"] = list(map(message, fields["instructions"]))
    fields["turns"] = [Turn(**t | {"message": message(t["message"])}) for t in fields["turns"]]
    return Transcript(**fields)
