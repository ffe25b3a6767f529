"""What is counted and timed of a job."""

import time
from dataclasses import dataclass, field

from keepwarm.engine.runtimes.inputs import Chunk
from keepwarm.engine.types.events import FinishReason, Statistics
from keepwarm.engine.types.status import RequestStatus
from keepwarm.engine.worker.scheduler.kv.reuse import Reuse
from keepwarm.engine.worker.scheduler.request import RUNNING, Job, Status


@dataclass
class Tally:
    job: Job
    reuse: Reuse = field(default_factory=Reuse)
    is_reuse_final: bool = False  # What it restores after a pause is its own work, and no gain.
    shown: int = 0  # How far the client has been told that the prefill has got.
    scored: int = 0  # The prompt's tokens whose log probabilities have been sent.
    drafted: int = 0
    accepted: int = 0
    encoded: dict[str, int] = field(default_factory=dict)  # The rows of each encoded chunk.
    reason: FinishReason | None = None
    came_at: float = field(default_factory=lambda: time.monotonic())
    admitted_at: float = 0
    first_token_at: float = 0
    ended_at: float = 0

    @property
    def cached(self) -> int:
        return max(0, self.as_counted(self.reuse.resumed) - self.reuse.prefilled)

    def admit(self) -> None:
        self.admitted_at, self.shown = self.admitted_at or time.monotonic(), 0

    def count_reuse(self, reuse: Reuse) -> None:
        self.reuse = self.reuse if self.is_reuse_final else reuse

    def count_drafts(self, drafted: int, accepted: int) -> None:
        self.drafted, self.accepted = self.drafted + drafted, self.accepted + accepted

    def count_encoded(self, chunk: Chunk) -> None:
        self.encoded[chunk.key] = chunk.rows

    def pause(self) -> None:
        self.is_reuse_final |= self.job.status is not Status.RESTORING

    def as_counted(self, position: int) -> int:
        """A position in the prompt, in the count that the client is given."""
        left = self.job.prompt_length - position
        return max(0, len(self.job.prompt.tokens) - left) if position else 0

    def status(self, position: int) -> RequestStatus:
        job, total = self.job, len(self.job.prompt.tokens)
        is_running = job.status in RUNNING
        return RequestStatus(
            label=job.session.label if job.session else "",
            stage="waiting" if not is_running else "decode" if job.generated else "prefill",
            prompt_tokens=total,
            prefilled=min(total, self.as_counted(position * is_running)),
            generated=job.generated,
            seconds=time.monotonic() - self.came_at,
        )

    def statistics(self, reasoning_tokens: int, save_failure: str | None) -> Statistics:
        job, first_token_at = self.job, self.first_token_at or self.ended_at
        miss = job.conversation.change if self.reuse.has_parted(job.prompt_length) else ""
        why = "the request turned it off"
        if job.session:
            roles = {message.role for message in job.request.messages}
            is_new = bool(roles) and "assistant" not in roles
            why = self.reuse.explain(job.prompt_length, miss, is_new_chat=is_new)
        reasons = why, job.conversation.remark, save_failure and f"not saved: {save_failure}"
        return Statistics(
            prompt_tokens=len(job.prompt.tokens),
            cached_tokens=self.cached,
            completion_tokens=job.generated,
            reasoning_tokens=reasoning_tokens,
            prefill_seconds=first_token_at - self.admitted_at,
            decode_seconds=self.ended_at - first_token_at,
            cache_source=self.reuse.source,
            cache_reason="; ".join(filter(None, reasons)),
            drafted_tokens=self.drafted,
            accepted_tokens=self.accepted,
            session=job.session.id if job.session else None,
            miss=miss,
            needless_miss=bool(miss) and job.conversation.is_needless_miss,
            encoded_tokens=sum(self.encoded.values()),
        )
