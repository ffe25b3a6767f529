"""A lookup's time and requests, as the store grows and with latency: python -m bench.fleet.lookups

The other objects are empty, and are named as those of other sessions are.
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from bench.fleet import parts
from keepwarm.engine.ipc.quota import Look
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared import layout
from keepwarm.engine.sessions.shared.download import look_up
from keepwarm.engine.sessions.shared.layout import TURNS, Home, Item, Manifest
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.sessions.shared.link import Link, open_objects

ROUNDS, MODEL, TURNS_EACH = 21, "model", 10


def turn(session: int, number: int) -> Item:
    home = Home(layout.digest(b"%d" % session)[:16], layout.subject_of(MODEL), 0)
    return Item(home, TURNS, layout.digest(b"%d %d" % (session, number)), "0")


def other_keys() -> Iterator[str]:
    for session, number in ((s, n) for s in itertools.count(1) for n in range(TURNS_EACH)):
        item = turn(session, number)
        yield from (item.path, item.pointer, f"{item.home.folder}rows/0-1-{item.key}")


def time_lookups(place: str, state: Path) -> str:
    objects, storage = mock.Mock(wraps=open_objects(place)), StorageManager(state, None)
    link, ledger, lease = Link(objects), Ledger(state), storage.open("0" * 32, MODEL)
    last = turn(0, TURNS_EACH - 1)
    times, look = [], Look(0, last.home.session, ["0" * 32, last.key])
    for _ in range(ROUNDS):
        began = time.perf_counter()
        assert look_up(link, ledger, storage, lease, look).tokens
        times.append(time.perf_counter() - began)
    return (
        f"{1000 * statistics.median(times):.1f} ms, {len(objects.mock_calls) / ROUNDS:g} requests"
    )


def main(sizes: list[int]) -> None:
    with parts.seaweedfs() as endpoint, tempfile.TemporaryDirectory() as scratch:
        (state := Path(scratch, "state")).mkdir()
        for name, place in {"folder": f"{scratch}/store", "S3": f"s3://{parts.BUCKET}/x"}.items():
            link, others = Link(open_objects(place)), other_keys()
            link.objects.check()
            data = Manifest(bytes(4000), [], SessionMetadata(), {}).encode()
            for item in (turn(0, number) for number in range(TURNS_EACH)):
                link.put_item(item._replace(rest=item.seal(data)), data)
            for before, size in itertools.pairwise([0, *sizes]):
                with ThreadPoolExecutor(2) as threads:
                    list(threads.map(link.put, itertools.islice(others, size - before)))
                print(f"{name}, {size:,} objects: {time_lookups(place, state)}", flush=True)
                if name == "S3":
                    with parts.delayed(endpoint, 0.03) as slow, parts.as_client_of(slow):
                        print(f"  with 30 ms added: {time_lookups(place, state)}", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [1000, 100_000])
