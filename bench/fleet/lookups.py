"""A lookup's time and requests, as the store grows and with latency: python -m bench.fleet.lookups

The other objects are empty, and are named as those of other sessions are.
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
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
from keepwarm.engine.sessions.shared.objects import Objects

ROUNDS, MODEL, TURNS_EACH = 21, "model", 10


def turn(session: int, number: int) -> Item:
    home = Home(layout.digest(b"%d" % session)[:16], layout.subject_of(MODEL), 0)
    return Item(home, TURNS, layout.digest(b"%d %d" % (session, number)), "0")


def other_keys() -> Iterator[str]:
    for session, number in ((s, n) for s in itertools.count(1) for n in range(TURNS_EACH)):
        item = turn(session, number)
        yield from (item.path, item.pointer, f"{item.home.folder}rows/0-1-{item.key}")


def fill(link: Link, size: int, put: Callable[[str], object]) -> None:
    link.objects.check()
    data = Manifest(bytes(4000), [], SessionMetadata(), {}).encode()
    for item in (turn(0, number) for number in range(TURNS_EACH)):
        link.put_item(item._replace(rest=item.seal(data)), data)
    for key in itertools.islice(other_keys(), size - 2 * TURNS_EACH):
        put(key)


def through_filer(filer: HTTPConnection, key: str) -> None:
    """It takes a fraction of a signed request's time."""
    filer.request("PUT", f"/buckets/{parts.BUCKET}/{layout.VERSION}/{key}", b"")
    filer.getresponse().read()


def stores(size: int, scratch: Path, stack: ExitStack) -> dict[str, Objects]:
    """Each size has a server of its own, so that the rounds can take turns."""
    (port,), bucket = parts.free_ports(1), f"s3://{parts.BUCKET}"
    endpoint = stack.enter_context(parts.seaweedfs(filer=port))
    found = {"folder": open_objects(f"{scratch}/{size}"), "S3": open_objects(bucket)}
    with parts.as_client_of(stack.enter_context(parts.delayed(endpoint, 0.03))):
        found["S3, 30 ms away"] = open_objects(bucket)
    fill(Link(found["folder"]), size, found["folder"].put)
    fill(Link(found["S3"]), size, partial(through_filer, HTTPConnection(parts.HOST, port)))
    for name in "folder", "S3":
        began, busy = time.perf_counter(), time.process_time()
        assert sum(1 for _ in found[name].under("")) == size
        seconds, busy = time.perf_counter() - began, time.process_time() - busy
        print(f"Listing all {size:,}, {name}: {seconds:.2f} s, {busy:.2f} s of CPU", flush=True)
    return {f"{size:,} objects, {name}": objects for name, objects in found.items()}


def main(sizes: list[int]) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        found = (each for size in sizes for each in stores(size, scratch, stack).items())
        watched = {name: mock.Mock(wraps=objects) for name, objects in found}
        (state := scratch / "state").mkdir()
        storage, ledger, last = StorageManager(state, None), Ledger(state), turn(0, TURNS_EACH - 1)
        lease = storage.open("0" * 32, MODEL)
        look, times = Look(0, last.home.session, ["0" * 32, last.key]), defaultdict(list)
        for _, name in itertools.product(range(ROUNDS), watched):
            began = time.perf_counter()
            assert look_up(Link(watched[name]), ledger, storage, lease, look).tokens
            times[name].append(1000 * (time.perf_counter() - began))
        for name, objects in watched.items():
            requests = len(objects.mock_calls) / ROUNDS
            print(f"{name}: {statistics.median(times[name]):.1f} ms, {requests:g} requests")


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [1000, 100_000])
