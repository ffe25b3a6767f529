"""A model's own process, so that an abort() in llama.cpp or a driver takes nothing else with it.

The main thread loads the model and then steps it. One thread reads the pipe, and others render
requests, so that a cancel or a refusal waits for no step, and no request for another's template.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import BinaryIO, NoReturn
from weakref import WeakValueDictionary

from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc import codec
from keepwarm.engine.ipc.messages import (
    Answer,
    Answers,
    Arrived,
    Ask,
    Cancel,
    ClearMemory,
    Count,
    Embed,
    FilesChanged,
    Found,
    Generate,
    Load,
    Ping,
    Pong,
    ReadAhead,
    Ready,
    Render,
    Report,
    Rerank,
    Rest,
    Rethread,
    Stage,
    Stop,
    Tokenize,
    Work,
)
from keepwarm.engine.ipc.quota import Claim, Granted, Notice
from keepwarm.engine.models.discover import format_of
from keepwarm.engine.runtimes.llama.devices import sizes_that_fit
from keepwarm.engine.runtimes.llama.embedder import Embedder
from keepwarm.engine.runtimes.llama.media import recent
from keepwarm.engine.runtimes.llama.native import NativeError, cancellable
from keepwarm.engine.runtimes.protocol import Runtime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.types.errors import EngineError, ModelError, WorkerError
from keepwarm.engine.types.events import Embeddings, Ranking, Started
from keepwarm.engine.types.status import LoadState
from keepwarm.engine.worker.embedding import EmbeddingLoop, Texts, Vector, fault_in
from keepwarm.engine.worker.preparing import PreparingThreads
from keepwarm.engine.worker.preprocessor import Preprocessor
from keepwarm.engine.worker.scheduler.loop import Scheduler
from keepwarm.engine.worker.scheduler.request import RequestHandle, failure_of
from keepwarm.engine.worker.weights import Weights

SWITCH_INTERVAL = 0.001  # seconds for which another thread may keep the step loop waiting

Take = Callable[[RequestHandle, Work[object]], None]


class Worker:
    """Also its store's `Quota`, which it relays to the engine."""

    def __init__(self, load: Load, up: BinaryIO) -> None:
        self._load, self._up = load, up
        self._sending = threading.Lock()
        self._submitting = threading.Lock()  # A deletion must not overtake the job that named it.
        self._preparing = PreparingThreads()
        self._asks: SimpleQueue[tuple[RequestHandle, Work[object]]] = SimpleQueue()
        self._handles: WeakValueDictionary[int, RequestHandle] = WeakValueDictionary()
        self._claims: dict[str, Future[Granted]] = {}
        self._scheduler: Scheduler | None = None
        self._loop: Scheduler | EmbeddingLoop | None = None
        self._stage: tuple[LoadState, int] | None = None
        self._use_threads: Callable[[Threads, Threads], None] | None = None
        self._forget_text: Callable[[], None] = lambda: None
        self._hear: Callable[[Found], None] = lambda _: None
        self._warnings: list[str] = []
        self._is_ready = False

    def listen(self, down: BinaryIO) -> NoReturn:
        for line in down:
            match codec.decode_command(line):
                case Ask(number, work):
                    self._handles[number] = handle = RequestHandle(number)
                    self._asks.put((handle, work))
                case Cancel(number) if known := self._handles.get(number):
                    known.cancelled = True
                    if self._scheduler:
                        self._scheduler.abort_if_unwanted()
                case Granted(claim) as granted:
                    self._claims.pop(claim).set_result(granted)
                case Found() as found:
                    self._hear(found)
                case FilesChanged() | Arrived() | ClearMemory() | Rest() as change if (
                    self._scheduler
                ):
                    with self._submitting:
                        self._scheduler.submit(change)
                    if not isinstance(change, Rest):
                        recent.forget()
                    if isinstance(change, ClearMemory):
                        self._forget_text()
                case Rethread(decode, prefill) if self._use_threads:
                    self._use_threads(decode, prefill)
                case Ping():
                    since = self._loop.busy_since if self._loop else None
                    requests = self._scheduler.requests() if self._scheduler else ()
                    self.send(Pong(time.monotonic() - since if since else 0, requests))
                case Stop():
                    self.stop()
        os._exit(0)  # the engine is gone, and with it the right to write

    def run(self) -> None:
        try:
            if self._load.embedding:
                self._run_embedder()
            else:
                self._run_chat()
        except EngineError as error:
            self.send(error)
        except NativeError as error:
            name = self._load.files[0].name
            failed = WorkerError if self._is_ready else ModelError
            self.send(failed(f"llama.cpp could not run {name}: {error}", "model"))

    def stop(self) -> None:
        if self._scheduler is None:
            os._exit(0)
        self._scheduler.stop()

    def send(self, message: Report) -> None:
        line = codec.encode(message)
        with self._sending, suppress(BrokenPipeError):
            self._up.write(line)
            self._up.flush()

    def reserve(self, claim: Claim) -> Future[Granted]:
        answer = self._claims[claim.name] = Future[Granted]()
        self.send(claim)
        return answer

    def tell(self, notice: Notice) -> None:
        self.send(notice)

    def _run_chat(self) -> None:
        load = self._load
        weights = Weights(load)
        with ThreadPoolExecutor(1) as beside_loading:
            digest = beside_loading.submit(weights.digest)
            if sizes := sizes_that_fit(load):
                own, memory = replace(load.settings, batch=sizes.batch), sizes.memory
                load = replace(load, context=sizes.context, parallel=sizes.parallel, settings=own)
                load = self._load = replace(load, memory=memory + load.companion_memory)
            runtime = self._open_runtime(digest.result)
        weights.confirm_loaded()
        store = Store(load.sessions, runtime.kv_cache, self)
        preprocessor = Preprocessor(runtime, load, store, self._preparing.aside)
        self._forget_text = preprocessor.chats.transcripts.forget
        self._hear = store.inquiries.hear
        store.writer.why_stale = weights.why_stale
        scheduler = Scheduler(
            runtime,
            store,
            lambda batch: self.send(Answers(batch)),
            load.prefill_rate,
            on_read_ahead=lambda tokens: self.send(ReadAhead(tokens)),
        )
        self._scheduler, fingerprint = scheduler, runtime.kv_cache.spec.fingerprint
        ready = Ready(runtime.backend, fingerprint, digest.result(), weights.stamp, self._warnings)
        self._ready(replace(ready, sizes=sizes))

        def take(handle: RequestHandle, work: Work[object]) -> None:
            if isinstance(work, Count):
                self._answer(handle, preprocessor.count(work.request))
            elif isinstance(work, Render):
                self._answer(handle, preprocessor.render(work.request))
            elif isinstance(work, Tokenize):
                self._answer(handle, runtime.tokenize(work))
            elif isinstance(work, Generate):
                job = preprocessor.job(handle, work.request)
                prompt, session = job.prompt, job.session.id if job.session else None
                counts = len(prompt.tokens), prompt.dropped_messages
                with self._submitting:
                    self._answer(handle, Started(load.model, *counts, prompt.warnings, session))
                    scheduler.submit(job)

        self._run(scheduler, take)

    def _open_runtime(self, digest: Callable[[], str]) -> Runtime:
        if format_of(self._load.files[0]) == "pte":
            from keepwarm.engine.runtimes.executorch.runtime import PteRuntime

            return PteRuntime(self._load, self._report, digest)
        from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime

        runtime = LlamaRuntime(self._load, self._report, digest)
        self._use_threads, self._warnings = runtime.use_threads, runtime.warnings
        return runtime

    def _run_embedder(self) -> None:
        embedder = Embedder(self._load, self._report)
        self._use_threads = embedder.use_threads
        loop = EmbeddingLoop(embedder)
        self._ready(Ready(embedder.backend))

        def take(handle: RequestHandle, work: Work[object]) -> None:
            name = self._load.model

            def submit(tokens: list[list[int]], result: Callable[[list[Vector]], Answer]) -> None:
                def answer(vectors: list[Vector]) -> None:
                    self._answer(handle, fault_in(vectors, name) or result(vectors))

                loop.submit(Texts(handle, tokens, answer))

            if isinstance(work, Embed):
                truncate = self._load.settings.truncate if work.truncate is None else work.truncate
                tokens, warnings = embedder.tokenize(work.texts, bool(truncate))
                count = sum(map(len, tokens))
                submit(tokens, lambda vectors: Embeddings(name, vectors, count, warnings))
            elif isinstance(work, Rerank) and embedder.pairs:
                tokens, warnings = embedder.tokenize_pairs(work)
                count, score = sum(map(len, tokens)), embedder.pairs.scorer(work.raw)
                submit(tokens, lambda vs: Ranking(name, [score(v[0]) for v in vs], count, warnings))
            elif isinstance(work, Tokenize):
                self._answer(handle, embedder.vocabulary.look_up(work))

        self._run(loop, take)

    def _run(self, loop: Scheduler | EmbeddingLoop, take: Take) -> None:
        self._loop = loop
        threading.Thread(target=self._serve, args=[take], daemon=True).start()
        loop.run()

    def _serve(self, take: Take) -> NoReturn:
        while True:
            handle, work = self._asks.get()
            self._preparing.start(work, partial(self._take, take, handle, work))

    def _take(self, take: Take, handle: RequestHandle, work: Work[object]) -> None:
        try:
            with cancellable(handle.flag):
                if not handle.cancelled:
                    take(handle, work)
        except Exception as error:
            self._answer(handle, failure_of(error))

    def _answer(self, handle: RequestHandle, answer: Answer) -> None:
        self.send(Answers([(handle.id, answer)]))

    def _report(self, state: LoadState, progress: float) -> None:
        if self._stage != (stage := (state, int(progress * 20))):
            self._stage = stage
            self.send(Stage(state, progress))

    def _ready(self, ready: Ready) -> None:
        self._is_ready = True
        self.send(ready)


def crash(_: object) -> NoReturn:
    traceback.print_exc()
    os._exit(1)


def main() -> NoReturn:
    # Whatever a library prints must not get into the pipe.
    up = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.excepthook = crash
    sys.setswitchinterval(SWITCH_INTERVAL)
    load = codec.decode(sys.stdin.buffer.readline() or sys.exit())
    assert isinstance(load, Load)
    if cores := {*load.decode_threads.cores, *load.prefill_threads.cores}:
        with suppress(OSError):  # Android may have withdrawn them since
            os.sched_setaffinity(0, cores)
    worker = Worker(load, up)
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=worker.stop).start())
    threading.Thread(target=worker.listen, args=[sys.stdin.buffer], daemon=True).start()
    try:
        worker.run()
    except Exception as error:
        crash(error)
    os._exit(0)  # freeing a model takes longer than leaving it to the kernel


if __name__ == "__main__":
    main()
