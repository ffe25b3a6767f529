"""From the running jobs to the entries of the next step, by `policy/batching.py`."""

from collections.abc import Container, Hashable, Mapping

from keepwarm.engine.runtimes.inputs import Placed
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.worker.scheduler.encodings import Encodings
from keepwarm.engine.worker.scheduler.kv.restoring import Restorer
from keepwarm.engine.worker.scheduler.kv.saving import Saver
from keepwarm.engine.worker.scheduler.kv.sequences import Entries, Sequences
from keepwarm.engine.worker.scheduler.policy.admission import Rank
from keepwarm.engine.worker.scheduler.policy.batching import Demand, next_batch
from keepwarm.engine.worker.scheduler.policy.pacing import Pace
from keepwarm.engine.worker.scheduler.request import Job


class Planner:
    def __init__(
        self,
        sequences: Sequences,
        restorer: Restorer,
        saver: Saver,
        encodings: Encodings,
        pace: Pace,
        spare_outputs: int,
    ) -> None:
        self._sequences, self._restorer, self._saver = sequences, restorer, saver
        self._encodings, self._pace, self._spare_outputs = encodings, pace, spare_outputs
        self._step = 0
        self._last_steps: dict[Hashable, int] = {}  # of the running jobs' kinds

    def chunk_due(self, job: Job) -> Placed | None:
        """The image or audio that its prefill has reached."""
        position = len(self._sequences[job].tokens)
        return None if position == self._restorer.stop(job) else job.inputs.chunk_at(position)

    def entries(
        self, running: Mapping[Job, Rank], followed: Container[Job], may_take_long: bool
    ) -> Entries:
        kinds = {job: self._kind(job, rank) for job, rank in running.items()}
        self._line_up([(kinds[job], rank.priority) for job, rank in running.items()])
        demands = [self._demand(job, running[job], kinds[job], job in followed) for job in running]
        counts = zip(running, next_batch(demands, self._pace, may_take_long), strict=True)
        most_scored = 1 + self._spare_outputs // len(running)
        return {job: self._entry(job, count, most_scored) for job, count in counts if count}

    def record(self, entries: Entries, running: Mapping[Job, Rank]) -> None:
        """That step is about to run."""
        self._step += 1
        if entries:
            job = next(iter(entries))  # They are all of one kind.
            self._last_steps[self._kind(job, running[job])] = self._step

    def _line_up(self, kinds: list[tuple[Hashable, int]]) -> None:
        """A new kind goes before the one that has just run, or before all if it is more urgent."""
        known = self._last_steps
        least = min((priority for kind, priority in kinds if kind in known), default=0)
        urgent = {kind for kind, priority in kinds if priority < least}
        self._last_steps = {
            kind: 0 if kind in urgent else known.get(kind, self._step - 1) for kind, _ in kinds
        }

    def _kind(self, job: Job, rank: Rank) -> Hashable:
        return job.inputs.adapters, self.chunk_due(job) and rank.arrival

    def _demand(self, job: Job, rank: Rank, kind: Hashable, is_followed: bool) -> Demand:
        placed = self.chunk_due(job)
        return Demand(
            rank,
            self._undecoded(job),
            kind=kind,
            last_step=self._last_steps[kind],
            is_divisible=not placed or placed.chunk.is_causal,
            is_awaited=job.handle is not None,
            is_followed=is_followed,
        )

    def _undecoded(self, job: Job) -> int:
        position = len(self._sequences[job].tokens)
        stops = self._saver.stop(job), self._restorer.stop(job), len(job.tokens)
        stop = min(stop for stop in stops if stop is not None)
        if stop == position or not (placed := job.inputs.next_chunk(position)):
            return stop - position
        if position < placed.start:
            return min(stop, placed.start) - position
        if self._encodings.embeddings(placed.chunk) is None:
            return 0
        return min(stop if placed.chunk.is_causal else len(job.tokens), placed.end) - position

    def _entry(self, job: Job, count: int, most_scored: int) -> BatchEntry:
        sequence, placed = self._sequences[job], self.chunk_due(job)
        start, outputs, shortlist = len(sequence.tokens), 0, 0
        if job.is_scoring:
            outputs = count = min(count, most_scored)
        elif start + count == len(job.tokens) and job.limit:
            outputs, shortlist = 1, job.prompt.shortlist
        embeddings = self._encodings.embeddings(placed.chunk) if placed else None
        tokens = job.tokens[start : start + count]
        return BatchEntry(sequence.id, start, tokens, outputs, shortlist, job.inputs, embeddings)
