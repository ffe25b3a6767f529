"""What the next step decodes: a token for each reply, and what time allows of the prompts."""

from itertools import groupby

from keepwarm.engine.runtimes.protocol import BatchEntry, Runtime
from keepwarm.engine.worker.scheduler import pacing
from keepwarm.engine.worker.scheduler.admission import place_in_line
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
    ) -> None:
        self._runtime, self._jobs, self._pace = runtime, jobs, pace
        self._speculation, self._interrupts = speculation, interrupts

    def plan(self) -> Entries:
        """If the cells run out, the last in line is displaced."""
        jobs = self._jobs
        while jobs.running:
            entries = {job: self._entry(job, count) for job, count in self._counts() if count}
            entries = self._speculation.extend(entries, self._spare_cells())
            if jobs.sequences.make_room(sum(len(entry.tokens) for entry in entries.values())):
                return entries
            if not jobs.saving:
                jobs.displace(max(jobs.running, key=place_in_line))
            jobs.conclude_saves(wait=True)
        return {}

    def _counts(self) -> list[tuple[Job, int]]:
        counts = {job: self._undecoded(job) for job in self._jobs.running}
        prefilling = sorted((job for job in counts if counts[job] > 1), key=place_in_line)
        alone = len(prefilling) == len(counts) and all(job.handle for job in prefilling)
        budget = self._pace.budget(pacing.ALONE if alone else pacing.BESIDE_OTHERS)
        if alone and self._may_take_long():
            budget = self._pace.long_budget(sum(counts.values()))
        for _, group in groupby(prefilling, key=lambda job: job.request.priority):
            equals = list(group)
            shares = pacing.share(budget, [counts[job] for job in equals])
            counts |= zip(equals, shares, strict=True)
            budget -= sum(shares)
        return list(counts.items())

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
        stops = [*job.checkpoints[:1], *self._jobs.resumptions.stops(job), len(job.tokens)]
        return min(stops) - len(self._jobs.running[job].tokens)

    def _entry(self, job: Job, count: int) -> BatchEntry:
        sequence = self._jobs.running[job]
        start = len(sequence.tokens)
        if job.is_scoring:
            count = min(count, 1 + self._runtime.spare_outputs // len(self._jobs.running))
        tokens = job.tokens[start : start + count]
        if job.is_scoring:
            return BatchEntry(sequence.id, start, tokens, outputs=count)
        if start + count < len(job.tokens) or not job.limit:
            return BatchEntry(sequence.id, start, tokens, outputs=0)
        return BatchEntry(sequence.id, start, tokens, 1, job.prompt.shortlist)
