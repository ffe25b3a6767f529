"""Ending a step early: when nobody wants it, or when a long one keeps somebody waiting."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from keepwarm.engine.runtimes.protocol import Runtime
from keepwarm.engine.worker.scheduler.request import Job

GRACE = 0.3  # seconds in which a long step may still finish, once somebody waits
CALM = 30.0  # seconds of short steps after a long one was lost, so that a prompt always gets on


@dataclass(eq=False)
class Step:
    jobs: Collection[Job]
    is_long: bool  # Then it has one job.
    can_drop: bool  # Its sequences can be put back as they were.


class Interrupts:
    """`stepping`, `allows_long_step` and `acknowledge` are the loop's. The rest is any thread's."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._lock = runtime, threading.RLock()
        self._step: Step | None = None
        self._callers, self.stopping = 0, False
        self._calm_at = 0.0

    def allows_long_step(self) -> bool:
        is_calm = not self._callers and time.monotonic() >= self._calm_at
        return self._runtime.interruptible and is_calm

    @contextmanager
    def stepping(self, jobs: Collection[Job], is_long: bool, can_drop: bool) -> Iterator[None]:
        with self._lock:
            self._step = Step(jobs, is_long, can_drop)
            self._runtime.set_abort(False)
            self.abort_if_unwanted()
            self._make_way()
        yield
        with self._lock:  # or an abort that is under way could hit the next step
            self._step = None

    def call(self) -> None:
        """Something that needs the loop is about to be in the inbox."""
        with self._lock:
            self._callers += 1
            if self._callers == 1:
                self._make_way()

    def acknowledge(self) -> None:
        with self._lock:
            self._callers -= 1

    def abort_if_unwanted(self) -> None:
        if (step := self._step) and (self.stopping or all(job.cancelled for job in step.jobs)):
            self._abort(step)

    def _make_way(self) -> None:
        if self._callers and (step := self._step) and step.is_long:
            timer = threading.Timer(GRACE, self._abort, [step])
            timer.daemon = True
            timer.start()

    def _abort(self, step: Step) -> None:
        with self._lock:
            if step is self._step and step.can_drop:
                self._runtime.set_abort(True)
                if step.is_long:
                    self._calm_at = time.monotonic() + CALM
