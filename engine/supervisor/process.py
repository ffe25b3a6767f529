"""The engine's end of one worker: its pipes, its open requests, and its death."""

import itertools
import logging
import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import IO, Any

from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc import codec
from keepwarm.engine.ipc.messages import (
    Answer,
    Answers,
    Ask,
    Cancel,
    Command,
    Ping,
    Pong,
    ReadAhead,
    Ready,
    Report,
    Result,
    Rethread,
    Stage,
    Stop,
    Work,
)
from keepwarm.engine.ipc.quota import Claim, Notice
from keepwarm.engine.sessions.manager.leases import WriterLease
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.supervisor.backend_selection import Death, Placement
from keepwarm.engine.supervisor.plan import Plan
from keepwarm.engine.supervisor.probes import environment
from keepwarm.engine.supervisor.stream import Inbox
from keepwarm.engine.types.errors import EngineError, WorkerError
from keepwarm.engine.types.events import Event, Finished
from keepwarm.engine.types.status import ModelStatus, RequestStatus

log = logging.getLogger("keepwarm.engine")

# -P: import nothing from the current folder.
COMMAND = [sys.executable, "-P", "-m", "keepwarm.engine.worker"]
# Seconds after which a worker is stuck: without an answer to a ping, and in one step.
LONGEST_SILENCE, LONGEST_STEP = 10.0, 60.0
TIME_TO_SAVE = 3.0  # seconds, after which a worker that was told to stop is killed


class WorkerProcess:
    """Takes requests at once, and starts when the workers whose memory it needs have ended."""

    def __init__(
        self,
        plan: Plan,
        placement: Placement,
        status: ModelStatus,
        storage: StorageManager,
        after: Sequence["WorkerProcess"],
        observe: Callable[[Ready | ReadAhead | Finished], None],
    ) -> None:
        self.load = plan.load
        self.last_used = time.monotonic()
        self.retired = False  # it takes no more requests
        self.failure: EngineError | None = None
        self.settled = threading.Event()  # it is ready, or has ended
        self.ended = threading.Event()
        self._plan, self._placement = plan, placement
        self._status, self._storage, self._observe = status, storage, observe
        self._lock = threading.RLock()
        self._open: dict[int, Inbox[Any]] = {}
        self._request_ids = itertools.count()
        self._down: SimpleQueue[bytes | None] = SimpleQueue()  # held back until a worker is ready
        self._process: subprocess.Popen[bytes] | None = None
        self._lease: WriterLease | None = None
        self._is_ready = self._stopping = False
        self._why_stopped: EngineError | None = None
        self._pinged_at: float | None = None  # if that ping is unanswered
        self._busy_for = 0.0
        self._running: Sequence[tuple[int, RequestStatus]] = ()
        threading.Thread(target=self._live, args=[list(after)], daemon=True).start()

    @property
    def status(self) -> ModelStatus:
        silence = time.monotonic() - (self._pinged_at or math.inf)
        is_stuck = silence > LONGEST_SILENCE or self._busy_for > LONGEST_STEP
        running = [status for number, status in self._running if number in self._open]
        return replace(self._status, requests=len(self._open), stuck=is_stuck, running=running)

    def ping(self) -> None:
        """An idle worker is left to sleep."""
        if self._is_ready and not self._pinged_at and (self._open or self._busy_for):
            self._pinged_at = time.monotonic()
            self.send(Ping())

    def send(self, message: Command) -> None:
        self._down.put(codec.encode(message))

    def ask(self, work: Work[Result]) -> Inbox[Result]:
        request_id = next(self._request_ids)
        line, inbox = (
            codec.encode(Ask(request_id, work)),
            Inbox[Result](lambda: self._cancel(request_id)),
        )
        with self._lock:
            if self.failure:
                raise self.failure
            self._open[request_id] = inbox
            self._down.put(line)
        return inbox

    def ask_if_loading(self, work: Work[Result]) -> Inbox[Result] | None:
        with self._lock:
            return None if self._is_ready or self._stopping or self.failure else self.ask(work)

    def rethread(self, decode: Threads, prefill: Threads) -> None:
        log.info("%s now decodes with threads: %s", self.load.model, decode)
        self._status = replace(self._status, threads=decode.count)
        self.send(Rethread(decode, prefill))

    def retire(self) -> None:
        """Stop once the open requests have been answered."""
        with self._lock:
            self.retired = True
            if not self._open:
                self.stop()

    def stop(self, why: EngineError | None = None) -> None:
        """`why` is the error for its open requests."""
        with self._lock:
            if not self._stopping:
                self._why_stopped = why
                self.retired = self._stopping = True
                self.send(Stop())
                killer = threading.Timer(TIME_TO_SAVE if self._is_ready else 0, self._kill)
                killer.daemon = True
                killer.start()

    def _kill(self) -> None:
        if self._process:
            self._process.kill()

    def _adopt(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        if self._stopping:
            process.kill()

    def _cancel(self, request_id: int) -> None:
        self.send(Cancel(request_id))
        self._close(request_id)

    def _close(self, request_id: int) -> None:
        with self._lock:
            self._open.pop(request_id, None)
            self.last_used = time.monotonic()
            if self.retired:
                self.retire()

    def _live(self, after: list["WorkerProcess"]) -> None:
        while after:
            after.pop().ended.wait()
        try:
            self._try_backends()
        except EngineError as error:
            if not self._stopping:  # which kills a probe too
                self._fail(error)
        except OSError as error:
            self._fail(WorkerError(f"No worker could be run for {self.load.model}: {error}"))
        finally:
            self._fail(WorkerError(f"{self.load.model} was unloaded. Send the request again."))
            self.settled.set()
            self.ended.set()

    def _try_backends(self) -> None:
        for load in self._placement.attempts(self._plan, self._adopt):
            if self._stopping:
                return
            self.load = load
            self._status = replace(
                self._status,
                state="weights",
                context=load.context,
                parallel=load.parallel,
                threads=load.decode_threads.count,
            )
            status, complaint = self._run()
            if self._stopping or not (status or complaint):
                return
            if error := self._placement.died(load, Death(status, self._status.state, complaint)):
                raise error

    def _run(self) -> tuple[int, EngineError | None]:
        """How the worker ended, and its last words."""
        began, pipe, complaint = time.monotonic(), subprocess.PIPE, None
        # In a process group of its own, Ctrl-C reaches it only by way of us, after it has saved.
        process = subprocess.Popen(
            COMMAND, stdin=pipe, stdout=pipe, env=environment(self.load.cpu), process_group=0
        )
        self._adopt(process)
        self._status = replace(self._status, pid=process.pid)
        assert process.stdin
        assert process.stdout
        loaded: SimpleQueue[bool] = SimpleQueue()
        threading.Thread(target=self._write, args=[process.stdin, loaded], daemon=True).start()
        try:
            with process.stdout as up:
                for line in up:
                    if not line.endswith(b"\n"):  # a kill can cut the last one
                        break
                    if isinstance(message := codec.decode_report(line), EngineError):
                        complaint = message
                    else:
                        self._receive(message, began)
                    if isinstance(message, Ready):
                        loaded.put(True)
        finally:
            loaded.put(False)
            if self._is_ready:
                self.retired = True
                self._down.put(None)
            status = process.wait()
            if self._lease:
                self._storage.close_lease(self._lease, process.pid)
        return status, complaint

    def _write(self, down: IO[bytes], loaded: SimpleQueue[bool]) -> None:
        with suppress(BrokenPipeError), down:
            down.write(codec.encode(self.load))
            down.flush()
            for line in iter(self._down.get, None) if loaded.get() else ():
                down.write(line)
                down.flush()

    def _receive(self, message: Report, began: float) -> None:
        match message:
            case Answers(by_request):
                for request_id, answer in by_request:
                    self._answer(request_id, answer)
            case Pong(seconds, requests):
                self._pinged_at, self._busy_for, self._running = None, seconds, requests
            case Stage(state, progress):
                if state != self._status.state or not progress:
                    log.info("Loading %s: %s", self.load.model, state)
                self._status = replace(self._status, state=state, progress=progress)
            case Ready(backend, fingerprint):
                self._is_ready = True
                self._placement.loaded(self.load)
                if sizes := message.sizes:
                    self._status = replace(
                        self._status, context=sizes.context, parallel=sizes.parallel
                    )
                if fingerprint:
                    self._lease = self._storage.open(fingerprint, self.load.model, self.send)
                self._status = replace(self._status, state="ready", progress=1, backend=backend)
                log.info(
                    "Loaded %s in %.1f s: %s, threads %d, context %d",
                    *(self.load.model, time.monotonic() - began, backend),
                    *(self.load.decode_threads.count, self._status.context),
                )
                self._observe(message)
                self.settled.set()
            case ReadAhead():
                self._observe(message)
            case Claim() if self._lease:
                self._lease.reserve(message).add_done_callback(lambda got: self.send(got.result()))
            case _ if self._lease and isinstance(message, Notice):
                self._lease.tell(message)

    def _answer(self, request_id: int, answer: Answer) -> None:
        if inbox := self._open.get(request_id):
            if last := isinstance(answer, Finished) or not isinstance(answer, Event):
                self._close(request_id)
            if isinstance(answer, Finished):
                self._observe(answer)
            inbox.deliver(answer, last)

    def _fail(self, error: EngineError) -> None:
        with self._lock:
            if self.failure is None:
                self.failure, self.retired = self._why_stopped or error, True
                log.log(logging.DEBUG if self._stopping else logging.ERROR, "%s", error)
            while self._open:
                self._open.popitem()[1].deliver(self.failure, last=True)
