"""The next turn's beginning is prefilled while idle, where it will not be what was decoded: the
template rewrites the last reply, or the chat is about to lose its oldest turns.
"""

from collections import deque
from contextlib import suppress

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.types.errors import EngineError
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
    return prefill_of(prefix, job.prompt, job.session, job.before_reply)


def prefill_of(tokens: list[int], of: Prompt, session: Tag, before_reply: int) -> Job:
    prompt = Prompt(tokens, of.sampler, spans=of.spans, adapters=of.adapters)
    return Job(None, Request(), prompt, session, limit=0, before_reply=before_reply)


class ReadAheads:
    """Those that wait for an idle moment, the newest first."""

    def __init__(self, sequences: Sequences, most: int, context: int) -> None:
        self._sequences, self._context = sequences, context
        self._ended: deque[tuple[Job, list[int]]] = deque(maxlen=most)  # not rendered yet
        self._interrupted: deque[Job] = deque(maxlen=most)
        self._to_cut: deque[Job] = deque(maxlen=most)  # ended ones
        self.is_paused = False

    def __bool__(self) -> bool:
        return not self.is_paused and bool(self._ended or self._interrupted or self._to_cut)

    def add(self, ended: Job, decoded: list[int]) -> None:
        if ended.generated and ended.session and not ended.is_deleted:
            self._ended.append((ended, list(decoded)))
            self._to_cut += [ended] if ended.after_cut else []

    def put_back(self, job: Job) -> None:
        self._interrupted.append(job)

    def take(self) -> Job | None:
        if self.is_paused:
            return None
        if not self._ended:
            return self._interrupted.pop() if self._interrupted else None
        job = read_ahead_of(*self._ended.pop(), self._sequences)
        return job if job and len(job.tokens) < self._context else None

    def take_cut(self) -> Job | None:
        """These come last: the chat has room for another turn."""
        if self.is_paused or self._ended or self._interrupted or not self._to_cut:
            return None
        ended = self._to_cut.pop()
        assert ended.after_cut
        assert ended.session
        with suppress(EngineError):
            prompt = ended.after_cut()
            prefix = prompt.next_turn_prefix(ended.reply.message)
            if 0 < len(prefix) < self._context:
                prefix = self._sequences.align_tokens(prefix, ended.session)
                return prefill_of(prefix, prompt, ended.session, before_reply=len(prefix))
        return None

    def drop(self, session: Tag | None) -> None:
        """That chat has moved on."""
        for ended in [ended for ended in self._ended if ended[0].session == session]:
            self._ended.remove(ended)
        for jobs in self._interrupted, self._to_cut:
            for job in [job for job in jobs if job.session == session]:
                jobs.remove(job)

    def clear(self) -> None:
        self._ended.clear()
        self._interrupted.clear()
        self._to_cut.clear()
