"""Where a job resumes, and when its work goes to disk."""

import time
from collections.abc import Mapping

from keepwarm.engine.ipc.quota import Anchored, Dated
from keepwarm.engine.runtimes.protocol import KVCacheSpec, Prompt
from keepwarm.engine.sessions.cache.identity import reply_key
from keepwarm.engine.types.request import Request
from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.explain import Reuse
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.sequences import Sequence, Sequences

WORTH_SHARING = 32  # tokens
NEARBY = 8  # tokens; a checkpoint so soon after another is not worth its bytes
WORTH_A_CHECKPOINT = 128  # stored tokens that had to be read again for lack of one
LONG_PREFILL = 1024  # tokens
SAVE_ROWS_EVERY = 1.0  # seconds of prefill
CHECKPOINT_EVERY = (2.0, 30.0)  # between these, a third of the prefill's time so far


class SavePolicy:
    def __init__(self, sequences: Sequences, spec: KVCacheSpec) -> None:
        self._sequences, self._spec = sequences, spec

    def should_wait(self, job: Job, running: Mapping[Job, Sequence]) -> bool:
        """Whether another job is about to store much of the same prompt."""
        for other, sequence in running.items():
            if job.session and other.session and not sequence.save_failure:
                shared = common_length(other.tokens, job.tokens)
                if self._spec.checkpoints:
                    if any(WORTH_SHARING <= point <= shared for point in other.checkpoints):
                        return True
                elif shared >= len(sequence.tokens) + WORTH_SHARING:
                    return True
        return False

    def start(self, job: Job, running: Mapping[Job, Sequence]) -> Sequence:
        job.saved_at = time.monotonic()
        job.admitted_at = job.admitted_at or job.saved_at
        if job.session is None:
            job.reuse = Reuse()
            return self._sequences.take_empty()
        for other in () if self._spec.checkpoints else running.values():
            if common_length(other.tokens, job.tokens) >= other.stored.position + WORTH_SHARING:
                self._sequences.save(other)
        # No state holds logits, so the last token is read again if a reply is wanted.
        most = len(job.tokens) - (job.limit > 0)
        sequence, reuse = self._sequences.resume(job.tokens, most, job.session)
        if job.reuse is None:
            job.reuse, job.cached = reuse, job.as_counted(reuse.resumed)
            if self._spec.checkpoints:
                job.checkpoints = plan_checkpoints(job, reuse)
            if job.handle:
                self._sequences.record_use(sequence, job.session, job.prompt_length)
        job.checkpoints = [position for position in job.checkpoints if position > reuse.resumed]
        return sequence

    def after_step(self, job: Job, sequence: Sequence) -> None:
        reading = len(sequence.tokens) < job.prompt_length
        at_checkpoint = job.checkpoints[:1] == [len(sequence.tokens)]
        if at_checkpoint or (reading and self._save_is_due(job)):
            del job.checkpoints[:at_checkpoint]
            self._sequences.save(sequence)
            job.saved_at = time.monotonic()
        if at_checkpoint and job.session and len(sequence.tokens) in job.prompt.branch_points:
            self._sequences.store.quota.tell(Anchored(job.session.id, len(sequence.tokens)))
        self._sequences.save_before_window_moves(sequence)

    def pause(self, job: Job, sequence: Sequence) -> None:
        """Keep what a cancelled or displaced job has done. A read-ahead can wait in memory."""
        if job.handle:
            self._sequences.save(sequence)
        self._sequences.release(sequence)

    def finish(self, job: Job, sequence: Sequence) -> None:
        # Where nothing can be saved, the attempt is what puts the reason in the reply.
        costly = self._spec.checkpoints and not self._spec.why_unsaved
        if not costly or self._will_be_resumed(job, sequence):
            self._sequences.save(sequence)
        self._sequences.release(sequence)
        if (
            job.session
            and job.now
            and (key := reply_key([*job.request.messages, job.reply.message]))
        ):
            self._sequences.store.quota.tell(Dated(job.session.id, key, job.now))

    def read_ahead(self, job: Job, decoded: list[int]) -> Job | None:
        """The work that the next turn would begin with, if the template rewrites this one."""
        if not (
            job.session
            and job.generated
            and (next_turn_prefix := job.prompt.next_turn_prefix(job.reply.message))
        ):
            return None
        next_turn_prefix = self._sequences.align_tokens(next_turn_prefix, job.session)
        if common_length(next_turn_prefix, decoded) == len(decoded):
            return None
        return Job(
            None, Request(), Prompt(next_turn_prefix, job.prompt.sampler), job.session, limit=0
        )

    def _will_be_resumed(self, job: Job, sequence: Sequence) -> bool:
        """A checkpoint after a reply that the template will rewrite is of no use to anyone."""
        return job.handle is None or (
            job.generated > 1 and not self.read_ahead(job, sequence.tokens)
        )

    def _save_is_due(self, job: Job) -> bool:
        soonest, latest = CHECKPOINT_EVERY
        interval = min(max(soonest, (job.saved_at - job.admitted_at) / 2), latest)
        waited = time.monotonic() - job.saved_at
        return waited >= (interval if self._spec.checkpoints else SAVE_ROWS_EVERY)


def plan_checkpoints(job: Job, reuse: Reuse) -> list[int]:
    """The last branch point is where a regenerated reply starts, and is always kept."""
    length = job.prompt_length
    wanted = {point if point > 0 else length + point for point in job.prompt.branch_points}
    if reuse.matched - reuse.resumed >= WORTH_A_CHECKPOINT:
        wanted.add(reuse.matched)
    # However fast a long prompt is read, its beginning can be kept where the whole cannot.
    doubling = (1 << power for power in range(length.bit_length()))
    wanted.update(point for point in doubling if point - reuse.resumed >= LONG_PREFILL)
    ahead = sorted(point for point in wanted if reuse.resumed < point < length)
    planned = [reuse.resumed]
    for point in ahead:
        if point - planned[-1] > NEARBY or point == ahead[-1]:
            planned.append(point)
    return planned[1:]
