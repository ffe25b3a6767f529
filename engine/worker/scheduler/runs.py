"""While a fast model only continues replies, the runtime goes from step to step by itself.

Every few hundredths of a second it hands over its tokens, and leaves a step in flight. So parsing,
events and saving take none of a GPU's time. Until the run ends, no running job may be moved.
"""

import time

from keepwarm.engine.runtimes.protocol import Run, Runtime
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import FinishReason
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.jobs import Jobs
from keepwarm.engine.worker.scheduler.outbox import LONGEST_DELAY
from keepwarm.engine.worker.scheduler.speculation import Entries, Speculation
from keepwarm.engine.worker.scheduler.stepper import Stepper

Outcomes = dict[Job, FinishReason | EngineError]


class Runs:
    def __init__(
        self, runtime: Runtime, jobs: Jobs, speculation: Speculation, stepper: Stepper
    ) -> None:
        self._runtime, self._jobs = runtime, jobs
        self._speculation, self._stepper = speculation, stepper
        self._run: Run | None = None
        self._since = 0.0

    @property
    def is_in_flight(self) -> bool:
        return self._run is not None

    def begin(self, entries: Entries) -> bool:
        """Launch that step, if a run can follow from it."""
        running, runner = self._jobs.running, self._runtime.runner
        if not runner or self._stepper.decode_seconds > runner.slowest_step:
            return False
        is_plain = all(len(entry.tokens) == entry.outputs == 1 for entry in entries.values())
        if not (is_plain and len(entries) == len(running) and all(map(self._may_run, entries))):
            return False
        if any(job.generated == 1 for job in entries):  # a reply's first token never waits
            self._jobs.send_events()
        self._since = time.monotonic()
        self._run = runner.launch(list(entries.values()), [job.prompt.sampler for job in entries])
        for job, entry in entries.items():
            running[job].tokens += entry.tokens
        self._jobs.send_events()
        return True

    def advance(self, *, may_go_on: bool) -> None:
        jobs = self._jobs
        outcomes = self._collect(self._launches() if may_go_on else 0, {})
        if self._run and outcomes:  # a stop string, which the runtime does not look for
            outcomes = self._collect(0, outcomes)
        if self._run:
            jobs.send_events()
            for job, sequence in jobs.running.items():
                jobs.save_policy.before_step(job, sequence)
            return
        for job, sequence in list(jobs.running.items()):
            if len(sequence.tokens) >= len(job.tokens) and job in outcomes:
                jobs.sequences.truncate(sequence, len(job.tokens) - 1)
            self._stepper.settle(job, outcomes.get(job))

    def _may_run(self, job: Job) -> bool:
        # Recurrent state cannot give back the tokens that were decoded after a stop string.
        may_overshoot = job.reply.has_stops and self._runtime.kv_cache.spec.checkpoints
        return bool(job.generated) and job.request.logprobs is None and not may_overshoot

    def _launches(self) -> int:
        """How many more steps may follow the one in flight."""
        jobs, running = self._jobs, self._jobs.running
        if any(job.cancelled for job in running) or self._speculation.has_draft(running):
            return 0
        limits = (job.limit - job.generated - 1 for job in running)
        windows = (jobs.save_policy.steps_before_saving(sequence) for sequence in running.values())
        return max(0, min(jobs.sequences.free_cells() // len(running), *limits, *windows))

    def _collect(self, launches: int, outcomes: Outcomes) -> Outcomes:
        assert self._run
        sampled, launched = self._run.advance(launches, LONGEST_DELAY)
        for (job, sequence), (tokens, error) in zip(
            self._jobs.running.items(), sampled, strict=True
        ):
            sequence.tokens += tokens[:launched]
            for token in () if job in outcomes else tokens:
                events, reason = job.accept(token)
                self._jobs.outbox.post(job, events)
                if reason:
                    outcomes[job] = reason
                    break
            if error:
                outcomes.setdefault(job, error)
        steps, now = launched + (not self._run.is_in_flight), time.monotonic()
        self._stepper.decode_seconds, self._since = (now - self._since) / steps, now
        self._speculation.observe_plain(len(sampled), self._stepper.decode_seconds)
        if not self._run.is_in_flight:
            self._run = None
        return outcomes
