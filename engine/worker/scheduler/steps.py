"""Running the model: a step, or a run of steps. Both end in `Reporter.take`.

While a fast model only continues replies, the runtime goes from step to step by itself. Every few
hundredths of a second it hands over its tokens, and leaves a step in flight. So parsing, events
and saving take none of a GPU's time. Until the run ends, no running job may be moved.
"""

import time
from collections.abc import Collection, Iterator

from keepwarm.engine.runtimes.protocol import Run, Runtime, Sampled
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.kv.saving import Saver
from keepwarm.engine.worker.scheduler.kv.sequences import Entries, Sequences
from keepwarm.engine.worker.scheduler.output.outbox import LONGEST_DELAY
from keepwarm.engine.worker.scheduler.output.reporter import Reporter
from keepwarm.engine.worker.scheduler.policy.pacing import Pace
from keepwarm.engine.worker.scheduler.request import Job, Outcome
from keepwarm.engine.worker.scheduler.speculation.speculator import Speculator

Outcomes = dict[Job, Outcome | None]  # For the jobs that have stepped, and have none in flight.


class Steps:
    def __init__(
        self,
        runtime: Runtime,
        sequences: Sequences,
        saver: Saver,
        reporter: Reporter,
        speculator: Speculator,
        pace: Pace,
        interrupts: Interrupts,
    ) -> None:
        self._runtime, self._sequences, self._saver = runtime, sequences, saver
        self._reporter, self._speculator = reporter, speculator
        self._pace, self._interrupts = pace, interrupts
        self._decode_seconds = float("inf")  # The last step that only continued replies took this.
        self._run: Run | None = None
        self._in_run: Outcomes = {}
        self._collected_at = 0.0

    @property
    def is_in_flight(self) -> bool:
        return self._run is not None

    def run(self, entries: Entries, running: Collection[Job]) -> Outcomes:
        if len(entries) == len(running) and self._launch(entries):
            return {}
        tokens = sum(len(entry.tokens) for entry in entries.values())
        is_decode = tokens == sum(entry.outputs for entry in entries.values())
        # A reply's first token never waits, and nothing waits through a prefill.
        is_steady = is_decode and all(job.generated > 1 for job in entries)
        if not (is_steady and self._reporter.can_wait(self._decode_seconds)):
            self._reporter.send(running)
        for job in running:
            self._saver.before_step(job)

        began = time.monotonic()
        if not self._decode(entries):
            self._pace.lose_step()
            return {}
        seconds = time.monotonic() - began
        self._speculator.follow(entries)
        if is_decode:
            self._decode_seconds = seconds
        elif not all(job.generated for job in entries):
            self._pace.observe(tokens, seconds)

        outcomes, end = {}, 0
        for job, entry in entries.items():
            end += len(entry.tokens)
            sampled = self._reporter.sampled(job, entry, range(end - entry.outputs, end))
            outcomes[job] = self._reporter.take(job, sampled)
        for job, counts in self._speculator.conclude(entries, seconds).items():
            self._reporter.tallies[job].count_drafts(*counts)
        return outcomes

    def continue_run(self, *, may_go_on: bool) -> Outcomes:
        self._collect(self._launches() if may_go_on else 0)
        if self._run and any(self._in_run.values()):  # The runtime sees no stop strings.
            self._collect(0)
        if not self._run:
            outcomes, self._in_run = self._in_run, {}
            return outcomes
        self._reporter.send(self._in_run)
        for job in self._in_run:
            self._saver.before_step(job)
        return {}

    def _decode(self, entries: Entries) -> bool:
        is_long = self._is_long(entries)
        for job, entry in entries.items():
            if is_long or entry.outputs > 1:
                self._sequences.set_mark(self._sequences[job])
        # An abort leaves recurrent state half updated, so there a step needs a mark to be dropped.
        can_drop = is_long or self._sequences.memory.rolls_back
        with self._interrupts.stepping(entries, is_long, can_drop):
            return self._sequences.decode(entries, self._runtime.step)

    def _is_long(self, entries: Entries) -> bool:
        """Whether it is one prompt's, and may take longer than anybody should wait."""
        first, *others = entries.values()
        if (placed := first.inputs.chunk_at(first.start)) and not placed.chunk.is_causal:
            return False  # There is no shorter step to fall back on.
        is_lone_prompt = not others and len(first.tokens) > first.outputs
        is_droppable = is_lone_prompt and self._runtime.interruptible
        return is_droppable and self._pace.is_long(len(first.tokens))

    def _launch(self, entries: Entries) -> bool:
        """Launch that step, if a run can follow from it."""
        runner = self._runtime.runner
        if not runner or self._decode_seconds > runner.slowest_step:
            return False
        is_plain = all(len(entry.tokens) == entry.outputs == 1 for entry in entries.values())
        if not (is_plain and all(map(self._may_run, entries))):
            return False
        if any(job.generated == 1 for job in entries):  # A reply's first token never waits.
            self._reporter.send(entries)
        self._collected_at, self._in_run = time.monotonic(), dict.fromkeys(entries)
        self._run = runner.launch(list(entries.values()), [job.prompt.sampler for job in entries])
        for job, entry in entries.items():
            self._sequences.append(self._sequences[job], entry.tokens)
        self._reporter.send(entries)
        return True

    def _may_run(self, job: Job) -> bool:
        # What is decoded after a stop string has to be taken back.
        can_stop = self._sequences.memory.rolls_back or not self._reporter.has_stops(job)
        return bool(job.generated) and job.request.logprobs is None and can_stop

    def _launches(self) -> int:
        """How many more steps may follow the one in flight."""
        jobs = self._in_run
        if any(job.cancelled for job in jobs) or self._speculator.finds_draft(jobs):
            return 0
        limits = (job.limit - job.generated - 1 for job in jobs)
        windows = map(self._saver.steps_before_saving, jobs)
        return max(0, min(self._sequences.free_cells() // len(jobs), *limits, *windows))

    def _collect(self, launches: int) -> None:
        assert self._run
        results, launched = self._run.advance(launches, LONGEST_DELAY)
        for (job, outcome), sampled in zip(self._in_run.items(), results, strict=True):
            self._sequences.append(self._sequences[job], sampled.tokens[:launched])
            self._in_run[job] = outcome or self._reporter.take(job, tokens_of(sampled))
        steps, now = launched + (not self._run.is_in_flight), time.monotonic()
        self._decode_seconds, self._collected_at = (now - self._collected_at) / steps, now
        self._speculator.observe_plain(len(results), self._decode_seconds)
        if not self._run.is_in_flight:
            self._run = None


def tokens_of(sampled: Sampled) -> Iterator[int]:
    yield from sampled.tokens
    if sampled.error:
        raise sampled.error
