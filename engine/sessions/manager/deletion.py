"""Deleting sessions' files, and keeping the requests that are under way from writing more."""

import time
from collections.abc import Callable

from keepwarm.engine.ipc.messages import ClearMemory
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.leases import WriterLease
from keepwarm.engine.sessions.manager.storage import StorageManager

LONGEST_WRITE = 10.0  # seconds; a file that takes longer is deleted when it has been written
LOOK_EVERY = 0.01

Refusals = dict[WriterLease, list[str] | None]  # sessions; None: all of them


def delete(
    storage: StorageManager, choose: Callable[[], set[str] | None], model: str | None = None
) -> None:
    """The sessions that are chosen under the lock, or all, and what that model has yet to store."""
    refusals: Refusals = {}
    with storage.deleting:
        try:
            with storage.transaction():
                if (chosen := choose()) == set() and not model:
                    return
                doomed = by_folder(storage, chosen)
                for folder, sessions in doomed.items():
                    for lease in storage.leases(folder):
                        if (is_all := chosen is None or lease.model == model) or sessions:
                            refusals[lease] = None if is_all else sorted(sessions)
                            lease.refuse(refusals[lease])
            for folder, sessions in doomed.items():
                remove_files(storage, folder, sessions, refusals)
        finally:
            for lease, refused in refusals.items():
                lease.listener(ClearMemory(refused))
    with storage.transaction():
        storage.drop_side_files()
    deadline = time.monotonic() + LONGEST_WRITE
    while is_writing_deleted(storage, refusals) and time.monotonic() < deadline:
        time.sleep(LOOK_EVERY)


def by_folder(storage: StorageManager, chosen: set[str] | None) -> dict[SessionFolder, set[str]]:
    known = {f: {*f.index.sessions(), *f.index.metadata} for f in storage.folders()}
    if chosen is None:
        return known
    # One that no folder has may be in any model's queue, or only in its memory.
    unplaced = chosen.difference(*known.values())
    return {folder: own & chosen | unplaced for folder, own in known.items()}


def remove_files(
    storage: StorageManager, folder: SessionFolder, doomed: set[str], refusals: Refusals
) -> None:
    """One at a time, so that others' saves go on between."""
    with storage.transaction():
        segments = folder.index.owned(*doomed)
        for session in doomed:
            folder.index.set_tip(session, None)
    for planned in segments:
        with storage.transaction():
            if (segment := folder.index.segments.get(planned.id)) and segment.session in doomed:
                # A request that will not be saved needs nothing kept for it.
                saving = (w for w in storage.leases(folder) if refusals.get(w, []) is not None)
                holds = (hold for lease in saving for hold in lease.holds())
                folder.release(segment, (hold for hold in holds if hold.session not in doomed))
    with storage.transaction():
        for session in doomed:
            folder.drop_metadata_if_unused(session, given_up=True)


def is_writing_deleted(storage: StorageManager, refusals: Refusals) -> bool:
    with storage.transaction():
        living = (lease for lease in refusals if lease in storage.leases(lease.folder))
        return any(grant.void for lease in living for grant in lease.grants.values())
