"""Where a template rewrites the last reply, the next turn's beginning is prefilled while idle."""

from collections import deque

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.types.request import Request
from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.sequences import Sequences


def read_ahead_of(job: Job, decoded: list[int], sequences: Sequences) -> Job | None:
    """None if the next turn will simply go on from the tokens that were decoded."""
    if not (job.session and job.generated):
        return None
    if not (prefix := job.prompt.next_turn_prefix(job.reply.message)):
        return None
    prefix = sequences.align_tokens(prefix, job.session)
    if common_length(prefix, decoded) == len(decoded):
        return None
    prompt = Prompt(
        prefix, job.prompt.sampler, spans=job.prompt.spans, adapters=job.prompt.adapters
    )
    ahead = Job(None, Request(), prompt, job.session, limit=0)
    ahead.before_reply = job.before_reply
    return ahead


class ReadAheads:
    """Those that wait for an idle moment, the newest first."""

    def __init__(self, sequences: Sequences, most: int, context: int) -> None:
        self._sequences, self._context = sequences, context
        self._ended: deque[tuple[Job, list[int]]] = deque(maxlen=most)  # not rendered yet
        self._interrupted: deque[Job] = deque(maxlen=most)

    def __bool__(self) -> bool:
        return bool(self._ended or self._interrupted)

    def add(self, ended: Job, decoded: list[int]) -> None:
        if ended.generated and ended.session and not ended.is_deleted:
            self._ended.append((ended, list(decoded)))

    def put_back(self, job: Job) -> None:
        self._interrupted.append(job)

    def take(self) -> Job | None:
        if not self._ended:
            return self._interrupted.pop() if self._interrupted else None
        job = read_ahead_of(*self._ended.pop(), self._sequences)
        return job if job and len(job.tokens) < self._context else None

    def drop(self, session: Tag | None) -> None:
        """That chat has moved on."""
        for ended in [ended for ended in self._ended if ended[0].session == session]:
            self._ended.remove(ended)
        for job in [job for job in self._interrupted if job.session == session]:
            self._interrupted.remove(job)

    def clear(self) -> None:
        self._ended.clear()
        self._interrupted.clear()
