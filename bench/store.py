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
from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.format import container, disk
from keepwarm.engine.sessions.format.names import ROOT, Segment
from keepwarm.engine.sessions.manager.storage import SESSIONS, StorageManager
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice

TOKENS, TURN, SEGMENTS = 1000, 100, 10_000
REPEATS = 9


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def restoring(runtime: LlamaRuntime, store: Store, folder: Path) -> None:
    tokens, tag = list(range(1000, 1000 + TOKENS)), Tag("1" * 16, "")
    for start in range(0, TOKENS, TURN):
        runtime.step([BatchEntry(0, start, tokens[start : start + TURN], outputs=0)])
        store.save(0, tokens[: start + TURN], tag)
    for older in sorted(folder.glob("*.ckpt"), key=lambda f: int(f.stem.partition("-")[2]))[:-1]:
        older.unlink()
    files, point = [*folder.glob("*.seg"), *folder.glob("*.ckpt")], store.resumable(tokens)
    rounds = []
    for _ in range(REPEATS):
        runtime.kv_cache.wipe()  # so that its pages are untouched, as after a start
        fresh = milliseconds(lambda: store.restore(0, point))
        runtime.kv_cache.truncate(0, 0)
        used = milliseconds(lambda: store.restore(0, point))
        rounds.append((fresh, used, milliseconds(lambda: [file.read_bytes() for file in files])))
    fresh, used, read = map(statistics.median, zip(*rounds, strict=True))
    size = sum(file.stat().st_size for file in files) / 1e6
    print(f"restoring {size:.1f} MB: {fresh:.1f} ms into untouched pages, {used:.1f} ms into used")
    print(f"reading the files: {read:.1f} ms")


def plant(folder: Path, row_size: int) -> list[list[int]]:
    """1,000 chats of ten segments. Their rows are holes, which a lookup never reads."""
    luck, chats = random.Random(0), []
    for _ in range(SEGMENTS // 10):
        parent, session = ROOT, luck.randbytes(8).hex()
        chats.append(tokens := [luck.randrange(1000, 40_000) for _ in range(TOKENS)])
        for start in range(0, TOKENS, TURN):
            segment = Segment.of(parent, start, run := tokens[start : start + TURN], session)
            with (folder / segment.name).open("wb") as file:
                file.writelines(
                    container.encode(disk.identity(folder.name, segment), run, row_size, [])
                )
                file.truncate(container.size_of(TURN, row_size))
            parent = segment.id
    return chats


def lookups(store: Store, chats: list[list[int]]) -> None:
    store.reload()
    tag = Tag("1" * 16, "")

    def look_up(chat: list[int]) -> None:
        assert store.deepest(store.align_tokens(chat, tag)[1]).position == TOKENS

    times = [milliseconds(partial(look_up, chat)) for chat in chats[:99]]
    print(f"a lookup among {SEGMENTS} segments: {statistics.median(times):.2f} ms")


def start_up(model: Path, row_size: int, fingerprint: str) -> None:
    command = f"{KEEPWARM} --max-disk 1TB"
    with running(command, model) as empty, running(command, model) as full:
        for server in (empty, full):
            server.chat([say("user", prose(5, 0))], 1)
            server.kill()
        plant(full.state / SESSIONS / fingerprint, row_size)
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
        store = Store(state / SESSIONS, runtime.kv_cache, quota)
        restoring(runtime, store, folder := state / SESSIONS / spec.fingerprint)
        lookups(store, plant(folder, spec.row_size))
        start_up(model, spec.row_size, spec.fingerprint)


if __name__ == "__main__":
    main()
