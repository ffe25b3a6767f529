"""A worker's side of the media folder: it reads there, and hands what is new to the manager."""

from dataclasses import dataclass
from pathlib import Path

from keepwarm.engine.ipc.quota import Encoded, Quota, Tag
from keepwarm.engine.sessions.format import side_files


@dataclass(frozen=True)
class SessionMedia:
    folder: Path
    quota: Quota
    session: Tag

    def get(self, key: str) -> bytes | None:
        return side_files.find(self.folder, key)

    def put(self, key: str, data: bytes) -> None:
        self.quota.tell(Encoded(self.session, key, side_files.pack(data)))
