"""What the session store itself costs: python -m bench.store MODEL_FILE"""

import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.server import KEEPWARM, prose, running, say
from keepwarm import Engine, Request, Sampling, Settings
from keepwarm.engine.ipc.quota import Claim, Tag
from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Save, Snapshot
from keepwarm.engine.sessions.format import disk, segment_file
from keepwarm.engine.sessions.format.metadata import SessionMetadata, metadata_path
from keepwarm.engine.sessions.format.names import ROOT, Segment, new_id
from keepwarm.engine.sessions.manager.storage import SESSIONS, StorageManager
from keepwarm.engine.state.files import write_atomically, write_json
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.worker.scheduler.kv.memory import memory_of

TOKENS, TURN, SEGMENTS = 1000, 100, 10_000
REPEATS = 9


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def restoring(runtime: LlamaRuntime, store: Store) -> None:
    kv_cache, tokens, folder = (
        runtime.kv_cache,
        list(range(1000, 1000 + TOKENS)),
        store.catalog.folder,
    )
    save = Save(0, tokens, Tag("1" * 16, ""))
    for start in range(0, TOKENS, TURN):
        runtime.step([BatchEntry(0, start, tokens[start : start + TURN], outputs=0)])
        save.wanted = start + TURN
        if kv_cache.spec.checkpoints and save.wanted == TOKENS:
            save.snapshots.append(Snapshot(TOKENS, kv_cache.export_checkpoint(0)))
        store.writer.advance(save, wait=True)
    store.writer.collect(wait=True)
    files = [*folder.glob("*.seg"), *folder.glob("*.ckpt")]
    plan = memory_of(kv_cache.spec).plan(store.catalog, tokens, 0)

    def restore() -> None:
        assert store.restore(plan).advance(0, tokens, seconds=60) == "restored"

    rounds = []
    for _ in range(REPEATS):
        kv_cache.wipe()  # so that its pages are untouched, as after a start
        fresh = milliseconds(restore)
        kv_cache.truncate(0, 0)
        used = milliseconds(restore)
        rounds.append((fresh, used, milliseconds(lambda: [file.read_bytes() for file in files])))
    fresh, used, read = map(statistics.median, zip(*rounds, strict=True))
    size = sum(file.stat().st_size for file in files) / 1e6
    print(f"restoring {size:.1f} MB: {fresh:.1f} ms into untouched pages, {used:.1f} ms into used")
    print(f"reading the files: {read:.1f} ms")


def plant(folder: Path) -> list[list[int]]:
    """1,000 chats of ten segments, on one opening. A lookup reads no rows, so they have none."""
    luck, chats, opening = random.Random(0), [], [1, 2, 3]

    def write(parent: str, tokens: list[int], start: int, session: str) -> str:
        segment = Segment.of(parent, tokens, start, len(tokens), session)
        identity, no_rows = disk.identity(folder, segment), memoryview(bytearray())
        write_atomically(
            folder / segment.name, segment_file.encode(identity, tokens[start:], no_rows)
        )
        return segment.id

    root = write(ROOT, opening, 0, new_id())
    for _ in range(SEGMENTS // 10):
        parent, session = root, new_id()
        chats.append(tokens := opening + [luck.randrange(1000, 40_000) for _ in range(TOKENS)])
        for start in range(len(opening), len(tokens), TURN):
            parent = write(parent, tokens[: start + TURN], start, session)
        write_json(metadata_path(folder, session), SessionMetadata().to_json())
    return chats


def full_store(runtime: LlamaRuntime, state: Path) -> None:
    fingerprint = runtime.kv_cache.spec.fingerprint
    (folder := state / SESSIONS / fingerprint).mkdir(parents=True)
    chats, used = plant(folder), StorageManager(state, None).usage().used
    lease = (storage := StorageManager(state, cap=used)).open(fingerprint, "")
    catalog = Store(state / SESSIONS, runtime.kv_cache, lease).catalog

    def look_up(chat: list[int]) -> None:
        assert catalog.cover(catalog.align_tokens(chat, "")[1])[-1].end == len(chat)

    def claim() -> None:
        size, tag = 10 * disk.DISK_BLOCK, Tag(new_id(), "")
        assert lease.reserve(Claim(new_id(), tag, ROOT, 0, size, size)).result().size == size

    times = [milliseconds(partial(look_up, chat)) for chat in chats[:99]]
    print(f"a lookup among {SEGMENTS} segments: {statistics.median(times):.2f} ms")
    storage.usage()
    times = [milliseconds(claim) for _ in range(99)]
    print(f"evicting a chat there, beside the step loop: {statistics.median(times):.2f} ms")


def start_up(model: Path, fingerprint: str) -> None:
    command = f"{KEEPWARM} --max-disk 1TB"
    with running(command, model) as empty, running(command, model) as full:
        for server in (empty, full):
            server.chat([say("user", prose(5, 0))], 1)
            server.kill()
        plant(full.state / SESSIONS / fingerprint)
        times: list[list[float]] = [[], []]
        for _ in range(5):
            for server, samples in zip((empty, full), times, strict=True):
                starting = milliseconds(server.start)
                samples.append(starting + 1000 * server.chat([say("user", prose(5, 0))], 1).first)
                server.kill()
    without, with_them = map(statistics.median, times)
    print(f"start to first token: {with_them:.0f} ms with them, {without:.0f} ms without")


def saving(model: Path, state: Path) -> None:
    """From a reply's first token to its last event, which waits for the save."""
    with Engine(model, settings=Settings(models=[], state=state)) as engine:

        def seconds(seed: int, cache: bool) -> tuple[float, float]:
            request = Request(
                prompt=prose(20, seed), max_tokens=128, sampling=Sampling(seed=seed), cache=cache
            )
            total = milliseconds(lambda: engine.generate(request)) / 1000
            timed = engine.last_statistics
            assert timed
            return total - timed.prefill_seconds, timed.decode_seconds

        seconds(0, cache=False)
        pairs = [(seconds(seed, True), seconds(seed, False)) for seed in range(1, 1 + REPEATS)]
    least, *_, most = ratios = sorted(saved / unsaved for (saved, _), (unsaved, _) in pairs)
    print(
        f"a 128-token reply with saving takes {statistics.median(ratios):.3f} of one without "
        f"({least:.2f} to {most:.2f})"
    )
    # The save follows the last token, so this bounds its cost without the noise of two runs.
    outside = statistics.median(1 - decoding / whole for (whole, decoding), _ in pairs)
    print(f"of that time, {outside:.1%} is outside decoding")


def main() -> None:
    model = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        saving(model, state / "saving")
        info = Registry([model], [], {}).scan()[0]
        load = make_plan(info, Settings(state=state), Choice()).load
        runtime = LlamaRuntime(load, lambda *_: None, lambda: weights_digest(info.files))
        spec = runtime.kv_cache.spec
        quota = StorageManager(state, cap=10**12).open(spec.fingerprint, info.id)
        restoring(runtime, Store(state / SESSIONS, runtime.kv_cache, quota))
        full_store(runtime, state / "full")
        start_up(model, spec.fingerprint)


if __name__ == "__main__":
    main()
