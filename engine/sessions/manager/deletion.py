"""Deleting sessions' files, and keeping the requests that are under way from writing more."""

import time
from collections.abc import Collection

from keepwarm.engine.ipc.messages import ClearMemory
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.storage import StorageManager

LONGEST_WRITE = 10.0  # seconds; a file that takes longer is deleted when it has been written
LOOK_EVERY = 0.01


def delete(
    storage: StorageManager,
    sessions: Collection[str] | None,
    model: str | None = None,
    *,
    waits: bool = True,
) -> None:
    """These sessions, or all, and whatever that model's open requests would store."""
    with storage.transaction():
        known = {f: {*f.index.sessions(), *f.index.metadata} for f in storage.folders()}
        for folder, own in known.items():
            own.update(*(lease.unsaved for lease in storage.leases(folder)))
    # One that no folder has may be in any model's queue, or only in its memory.
    unplaced = set(sessions or ()).difference(*known.values())
    for folder, own in known.items():
        chosen = None if sessions is None else sorted(own.intersection(sessions) | unplaced)
        delete_in(storage, folder, chosen, model)
    with storage.transaction():
        storage.drop_side_files()
    deadline = time.monotonic() + LONGEST_WRITE * waits
    while is_writing_deleted(storage) and time.monotonic() < deadline:
        time.sleep(LOOK_EVERY)


def delete_in(
    storage: StorageManager, folder: SessionFolder, chosen: list[str] | None, model: str | None
) -> None:
    """A file at a time, so that others' saves go on between."""
    index = folder.index
    with storage.transaction():
        doomed = {*index.sessions(), *index.metadata} if chosen is None else set(chosen)
        told = {lease: None if lease.model == model else chosen for lease in storage.leases(folder)}
        told = {lease: refused for lease, refused in told.items() if refused != []}
        for lease, refused in told.items():
            lease.refuse(refused)
        segments = index.owned(*doomed)
        for session in doomed:
            index.set_tip(session, None)
    try:
        for planned in segments:
            with storage.transaction():
                if (segment := index.segments.get(planned.id)) and segment.session in doomed:
                    # A request that will not be saved needs nothing kept for it.
                    saving = (w for w in storage.leases(folder) if told.get(w, ()) is not None)
                    holds = (hold for lease in saving for hold in lease.holds())
                    folder.release(segment, (h for h in holds if h.session not in doomed))
        with storage.transaction():
            for session in doomed:
                folder.drop_metadata_if_unused(session, given_up=True)
    finally:
        for lease, refused in told.items():
            lease.listener(ClearMemory(refused))


def is_writing_deleted(storage: StorageManager) -> bool:
    with storage.transaction():
        leases = (lease for folder in storage.folders() for lease in storage.leases(folder))
        return any(grant.void for lease in leases for grant in lease.grants.values())
