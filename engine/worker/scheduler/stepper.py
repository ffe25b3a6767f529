"""One step of any kind: the model runs, and each job takes what came of it."""

import time
from dataclasses import replace

from keepwarm.engine.runtimes.protocol import Runtime
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import FinishReason
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.jobs import Jobs
from keepwarm.engine.worker.scheduler.pacing import Pace
from keepwarm.engine.worker.scheduler.speculation import Entries, Speculation


class Stepper:
    def __init__(
        self,
        runtime: Runtime,
        jobs: Jobs,
        pace: Pace,
        speculation: Speculation,
        interrupts: Interrupts,
    ) -> None:
        self._runtime, self._jobs, self._pace = runtime, jobs, pace
        self._speculation, self._interrupts = speculation, interrupts
        self.decode_seconds = float("inf")  # of the last step that only continued replies

    def step(self, entries: Entries) -> None:
        jobs = self._jobs
        tokens = sum(len(entry.tokens) for entry in entries.values())
        is_decode = tokens == sum(entry.outputs for entry in entries.values())
        # A reply's first token never waits, and nothing waits through a prefill.
        is_steady = is_decode and all(job.generated > 1 for job in entries)
        if not (is_steady and jobs.outbox.can_wait(self.decode_seconds)):
            jobs.send_events()
        for job, sequence in jobs.running.items():
            jobs.save_policy.before_step(job, sequence)
        began = time.monotonic()
        done = self._decode(entries)
        seconds = time.monotonic() - began
        if not done:
            self._pace.lose_step()
            return
        self._speculation.follow(entries)
        if is_decode:
            self.decode_seconds = seconds
        elif not all(job.generated for job in entries):
            self._pace.observe(tokens, seconds)
        self._advance(entries)
        self._speculation.conclude(entries, seconds)

    def settle(self, job: Job, outcome: FinishReason | EngineError | None) -> None:
        """After its tokens have been sampled, with no step in flight."""
        jobs, sequence = self._jobs, self._jobs.running[job]
        if isinstance(outcome, EngineError):  # such as a grammar with no way on
            jobs.fail(job, outcome)
        elif outcome:
            jobs.finish(job, outcome)
        else:
            jobs.save_policy.after_step(job, sequence)
            jobs.report_progress(job)

    def _decode(self, entries: Entries) -> bool:
        running, sequences = self._jobs.running, self._jobs.sequences
        is_long = self._is_long(entries)
        for job, entry in entries.items():
            if is_long or entry.outputs > 1:
                sequences.set_mark(running[job])
        with self._interrupts.stepping(entries, is_long):
            done = self._runtime.step(list(entries.values()))
        for job, entry in entries.items():
            running[job].tokens += entry.tokens
            if not done:
                sequences.truncate(running[job], entry.start)
        return done

    def _is_long(self, entries: Entries) -> bool:
        """Whether it is one prompt's, and may take longer than anybody should wait."""
        first, *others = entries.values()
        if (placed := first.inputs.chunk_at(first.start)) and not placed.chunk.is_causal:
            return False  # there is no shorter step to fall back on
        is_lone_prompt = not others and len(first.tokens) > first.outputs
        return (
            self._runtime.interruptible and is_lone_prompt and self._pace.is_long(len(first.tokens))
        )

    def _advance(self, entries: Entries) -> None:
        end = 0
        for job, entry in entries.items():
            end += len(entry.tokens)
            try:
                rows = range(end - entry.outputs, end)
                rows = self._score(job, entry.start, rows) if job.is_scoring else rows
                reason = self._sample(job, rows) if rows else None
            except EngineError as error:
                self.settle(job, error)
            else:
                self.settle(job, reason)

    def _score(self, job: Job, start: int, rows: range) -> range:
        """Send the prompt's log probabilities. Returns the row for the reply, if it has come."""
        outbox = self._jobs.outbox
        if not job.scored:  # nothing predicts the first token
            outbox.post(job, [replace(job.score(0, rows[0]), logprob=0, top=())])
        for position, row in enumerate(rows, start + 1):
            if job.scored <= position < len(job.tokens):
                outbox.post(job, [job.score(position, row)])
        return rows[-1:] if job.limit and start + len(rows) == len(job.tokens) else range(0)

    def _sample(self, job: Job, rows: range) -> FinishReason | None:
        """A token from each row, for as long as the tokens are the ones that were drafted."""
        sequence = self._jobs.running[job]
        for row in rows:
            events, reason = job.sample(row)
            self._jobs.outbox.post(job, events)
            position = len(job.tokens) - 1
            if reason or sequence.tokens[position : position + 1] != job.tokens[position:]:
                break
        if len(sequence.tokens) > position:
            self._jobs.sequences.take_back(sequence, position)
        return reason
