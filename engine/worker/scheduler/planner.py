"""What the next step decodes: a token for each reply, and what time allows of the prompts."""

import itertools

from keepwarm.engine.runtimes.inputs import Placed
from keepwarm.engine.runtimes.protocol import BatchEntry, Runtime
from keepwarm.engine.worker.scheduler import pacing
from keepwarm.engine.worker.scheduler.admission import place_in_line
from keepwarm.engine.worker.scheduler.encodings import Encodings
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.jobs import Jobs
from keepwarm.engine.worker.scheduler.speculation import Entries, Speculation


class Planner:
    def __init__(
        self,
        runtime: Runtime,
        jobs: Jobs,
        pace: pacing.Pace,
        speculation: Speculation,
        interrupts: Interrupts,
        encodings: Encodings,
    ) -> None:
        self._runtime, self._jobs, self._pace = runtime, jobs, pace
        self._speculation, self._interrupts = speculation, interrupts
        self._encodings, self._steps = encodings, itertools.count(1)

    def plan(self) -> Entries:
        """If the cells run out, the last in line is displaced."""
        jobs = self._jobs
        while jobs.running:
            entries = {job: self._entry(job, count) for job, count in self._counts() if count}
            entries = self._speculation.extend(entries, self._spare_cells())
            if jobs.sequences.make_room(sum(len(entry.tokens) for entry in entries.values())):
                number = next(self._steps)
                for job in entries:
                    job.stepped_at = number
                return entries
            if not jobs.saving:
                jobs.displace(max(jobs.running, key=place_in_line))
            jobs.conclude_saves(wait=True)
        return {}

    def _counts(self) -> list[tuple[Job, int]]:
        counts = {job: self._undecoded(job) for job in self._jobs.running}
        alone = all(count > 1 and job.handle for job, count in counts.items())
        counts = self._whose_turn({job: count for job, count in counts.items() if count})
        divisible = (job for job in counts if counts[job] > 1 and not self._is_indivisible(job))
        prefilling = sorted(divisible, key=place_in_line)
        budget = self._pace.budget(pacing.ALONE if alone else pacing.BESIDE_OTHERS)
        if alone and self._may_take_long():
            budget = self._pace.long_budget(sum(counts.values()))
        for _, group in itertools.groupby(prefilling, key=lambda job: job.request.priority):
            equals = list(group)
            shares = pacing.share(budget, [counts[job] for job in equals])
            counts |= zip(equals, shares, strict=True)
            budget -= sum(shares)
        return list(counts.items())

    def _whose_turn(self, counts: dict[Job, int]) -> dict[Job, int]:
        """A step has one set of adapters, and text or one chunk. Who has waited longest chooses."""
        kinds = {job: (job.inputs.adapters, self._chunk(job) and job) for job in counts}
        first = min(counts, key=lambda job: (job.stepped_at, place_in_line(job)), default=None)
        return {job: n for job, n in counts.items() if first and kinds[job] == kinds[first]}

    def _chunk(self, job: Job) -> Placed | None:
        return job.inputs.chunk_at(len(self._jobs.running[job].tokens))

    def _is_indivisible(self, job: Job) -> bool:
        placed = self._chunk(job)
        return placed is not None and not placed.chunk.is_causal

    def _may_take_long(self) -> bool:
        jobs = self._jobs
        is_alone = len(jobs.running) == 1 and not (jobs.saving or jobs.writing)
        return is_alone and self._interrupts.allows_long_step()

    def _spare_cells(self) -> int:
        """A draft displaces nobody."""
        busy = self._jobs.running | self._jobs.saving
        spare = self._runtime.context - sum(len(job.tokens) for job in busy)
        is_plenty = spare >= self._runtime.longest_draft
        return spare if is_plenty else spare + self._jobs.sequences.overlap(busy.values())

    def _undecoded(self, job: Job) -> int:
        position = len(self._jobs.running[job].tokens)
        stop = min([*job.checkpoints[:1], *self._jobs.resumptions.stops(job), len(job.tokens)])
        if stop == position or not (placed := job.inputs.next_chunk(position)):
            return stop - position
        if position < placed.start:
            return min(stop, placed.start) - position
        if self._encodings.embeddings(placed.chunk) is None:
            return 0
        return min(stop if placed.chunk.is_causal else len(job.tokens), placed.end) - position

    def _entry(self, job: Job, count: int) -> BatchEntry:
        sequence = self._jobs.running[job]
        start = len(sequence.tokens)
        if job.is_scoring:
            count = min(count, 1 + self._runtime.spare_outputs // len(self._jobs.running))
        placed = self._chunk(job)
        embeddings = self._encodings.embeddings(placed.chunk) if placed else None
        tokens = job.tokens[start : start + count]
        entry = BatchEntry(sequence.id, start, tokens, 0, 0, job.inputs, embeddings)
        if job.is_scoring:
            return entry._replace(outputs=count)
        if start + count < len(job.tokens) or not job.limit:
            return entry
        return entry._replace(outputs=1, shortlist=job.prompt.shortlist)
