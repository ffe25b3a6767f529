"""What the first release stored of a chat: a transcript if it was loose, and its date."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.truncation import instructions_of
from keepwarm.engine.sessions.cache.identity import digest_of, reply_key
from keepwarm.engine.sessions.format.metadata import read_metadata
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.worker.transcripts import clocks, notes
from keepwarm.engine.worker.transcripts.transcript import Transcript, Turn

UNRECORDED = 0  # in place of the time at which it began


def first_scope(request: Request, fingerprint: str) -> str:
    if request.reuse != "loose" or request.cache_salt:
        return ""
    instructions = instructions_of(request.messages)
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    files = [digest_of(media) for message in instructions for media in message.media]
    facts = [fingerprint, request.label, request.user, request.lora, tools, files]
    return xxhash.xxh3_64_hexdigest(json.dumps([*facts, clocks.skeleton(instructions)]).encode())


def from_version_1(
    fields: dict[str, Any], instructions: Sequence[Message], sent: Transcript
) -> Transcript:
    """Its name has shown that all else is as in the request."""
    unknown = {f"{notes.CLOCK}{index}": None for index in fields["changing"]}  # So they are told.
    turns = [
        replace(
            Turn.of(turn["message"]),
            **{} if turn["is_whole"] else {"digest": turn["digest"]},  # That has its files too.
            note=turn["note"],
            told=unknown if turn["note"] else {},
            is_whole=turn["is_whole"],
        )
        for turn in fields["turns"]
    ]
    return replace(
        sent,
        **{name: fields[name] for name in ("session", "hidden", "cut", "opening")},
        is_owners=fields.get("is_owners", False),
        began=UNRECORDED,
        clocks=[reading.value for reading in clocks.readings(instructions)],
        turns=turns,
    )


def recorded_beginning(folder: Path, session: Tag, messages: Sequence[Message]) -> int | None:
    with suppress(OSError):
        if (reply := reply_key(messages)) and (metadata := read_metadata(folder, session.id)):
            return metadata.dates.get(reply)
    return None
