"""What is known of a session beside its segments: one small JSON file, dated by its last use."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from keepwarm.engine.sessions.format.names import SESSION_SUFFIX
from keepwarm.engine.state.files import read_json

VERSION = 1
LONGEST_LABEL = 200


@dataclass(frozen=True)
class SessionMetadata:
    label: str = ""
    model: str = ""
    pinned: bool = False
    reused: bool = False
    anchor: int = 0  # the system prompt ends at this checkpoint, so it is never thinned
    dates: dict[str, int] = field(default_factory=dict)  # when its chats began; no longer added to
    # A segment and a position: the end of its last turn, if that is not the last that it wrote.
    tip: tuple[str, int] | None = None

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, fields: Any) -> "SessionMetadata":
        """Raises ValueError for anything that `to_json` would not give."""
        match fields:
            case {
                "label": str(label),
                "model": str(model),
                "pinned": bool(pinned),
                "reused": bool(reused),
                "anchor": int(anchor),
                "dates": dict(dates),
            } if all(type(time) is int and 0 < time < 1 << 33 for time in dates.values()):
                (label + model).encode()  # JSON can spell half a character
                label, model = label[:LONGEST_LABEL], model[:LONGEST_LABEL]
                metadata = cls(label, model, pinned, reused, anchor, dates)
                match fields.get("tip"):
                    case [str(segment), int(position)]:
                        return replace(metadata, tip=(segment, position))
                return metadata
        raise ValueError("it does not describe a session")


def metadata_name(session: str) -> str:
    return f"{session}{SESSION_SUFFIX}"


def metadata_path(folder: Path, session: str) -> Path:
    return folder / metadata_name(session)


def read_metadata(folder: Path, session: str) -> SessionMetadata | None:
    """None if it is damaged or missing, which costs the session its label and pin, and no token."""
    try:
        fields = read_json(metadata_path(folder, session), absent=FileNotFoundError)
        return SessionMetadata.from_json(fields)
    except ValueError:
        return None
