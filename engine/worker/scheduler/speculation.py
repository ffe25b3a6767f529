"""Adds drafts to a step that only continues replies, and learns what they cost and save."""

import math
import time
from collections import defaultdict
from collections.abc import Collection
from itertools import takewhile

from keepwarm.engine.runtimes.inputs import VIRTUAL
from keepwarm.engine.runtimes.protocol import BatchEntry, DraftModel, Runtime
from keepwarm.engine.worker.scheduler.drafts import DraftCost
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.payoff import Payoff

Entries = dict[Job, BatchEntry]


class Speculation:
    """A draft's worth depends on how many replies share the step, so each number has its own."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._costs: dict[int, DraftCost] = defaultdict(DraftCost)
        self._payoffs: dict[int, Payoff] = defaultdict(Payoff)
        self._generated: dict[Job, int] = {}  # before this step
        self._from_model: list[Job] = []  # those that asked it for a draft
        self._model_seconds = 0.0

    def extend(self, entries: Entries, room: int) -> Entries:
        """`room` is the cells that drafts may take."""
        self._generated = {job: job.generated for job in entries}
        self._from_model, self._model_seconds = [], 0.0
        left = min(self._runtime.longest_draft, room)
        replying = [job.generated and len(e.tokens) == e.outputs for job, e in entries.items()]
        if left < 1 or not replying or not all(replying):
            return entries
        most = math.ceil(left / len(entries))
        drafts = {job: self._from_text(job, len(entries), most) for job in entries}
        drafts |= self._ask_model(entries, [job for job in drafts if len(drafts[job]) < 2], most)
        extended = {}
        for job, entry in entries.items():
            draft = usable(job, drafts[job][:left])
            left -= len(draft)
            extended[job] = entry._replace(tokens=entry.tokens + draft, outputs=1 + len(draft))
        return extended

    def has_draft(self, jobs: Collection[Job]) -> bool:
        """Whether a step of these replies would get one from their texts."""
        most = math.ceil(self._runtime.longest_draft / len(jobs))
        return bool(most) and any(self._from_text(job, len(jobs), most) for job in jobs)

    def observe_plain(self, width: int, step_seconds: float) -> None:
        self._costs[width].observe(0, step_seconds)

    def follow(self, entries: Entries) -> None:
        """After a step, and before anything is taken back."""
        if self._model and self._payoffs[len(entries)].is_on:
            began = time.monotonic()
            self._model.follow(list(entries.values()))
            self._model_seconds += time.monotonic() - began

    def conclude(self, entries: Entries, step_seconds: float) -> None:
        """After a step's tokens have been sampled."""
        if not all(self._generated.values()):
            return
        width, payoff = len(entries), self._payoffs[len(entries)]
        accepted = {job: max(0, job.generated - was - 1) for job, was in self._generated.items()}
        drafted = {job: max(0, entry.outputs - 1) for job, entry in entries.items()}
        for job in entries:
            job.drafted += drafted[job]
            job.accepted += accepted[job]
        replays = any(len(entry.tokens) > entry.outputs for entry in entries.values())
        if not replays:
            self._costs[width].observe(sum(drafted.values()) / width, step_seconds)
        for job in self._from_model:
            payoff.score(drafted[job], accepted[job])
        is_plain = not (replays or any(drafted.values()))
        if is_plain or replays or self._from_model:  # guesses from the text earn it nothing
            gained = sum(accepted.values()) / width
            payoff.observe(step_seconds, self._model_seconds, gained, is_plain)

    def wipe(self) -> None:
        if self._model:
            self._model.wipe()

    def _from_text(self, job: Job, width: int, most: int) -> list[int]:
        cost, forced = self._costs[width].relative, job.prompt.sampler.forced()
        return job.drafter.draft(job.tokens, forced, cost, most, replays=self._replays)

    def _ask_model(self, entries: Entries, jobs: list[Job], most: int) -> dict[Job, list[int]]:
        payoff, cost = self._payoffs[len(entries)], self._costs[len(entries)].relative
        if not (self._model and jobs and (length := payoff.length(cost, most, self._replays))):
            return {}
        began = time.monotonic()
        drafts = self._model.draft({entries[job].sequence: job.tokens for job in jobs}, length)
        self._model_seconds = time.monotonic() - began
        payoff.observe_draft(max(map(len, drafts.values()), default=0), self._model_seconds)
        self._from_model = [job for job in jobs if drafts.get(entries[job].sequence)]
        return {job: drafts[entries[job].sequence] for job in self._from_model}

    @property
    def _model(self) -> DraftModel | None:
        return self._runtime.draft_model

    @property
    def _replays(self) -> bool:
        """Recurrent state goes back to before a draft that failed, and decodes its start again."""
        return self._runtime.kv_cache.spec.checkpoints


def usable(job: Job, draft: list[int]) -> list[int]:
    """Nothing is decoded after the reply's last token."""
    within_limit = draft[: max(0, job.limit - job.generated - 1)]
    text = job.prompt.sampler.text
    return list(takewhile(lambda t: t not in VIRTUAL and text(t) is not None, within_limit))
