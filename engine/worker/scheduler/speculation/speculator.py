"""Adds drafts to a step that only continues replies, and learns what they cost and save."""

import math
import time
from collections import defaultdict
from collections.abc import Collection
from itertools import takewhile
from weakref import WeakKeyDictionary

from keepwarm.engine.runtimes.inputs import VIRTUAL
from keepwarm.engine.runtimes.protocol import DraftModel, Runtime
from keepwarm.engine.worker.scheduler.kv.sequences import Entries, Sequences, overlap_of
from keepwarm.engine.worker.scheduler.request import Job
from keepwarm.engine.worker.scheduler.speculation.drafts import DraftCost, Drafter
from keepwarm.engine.worker.scheduler.speculation.payoff import Payoff


class Speculator:
    """A draft's worth depends on how many replies share the step, so each number has its own."""

    def __init__(self, runtime: Runtime, sequences: Sequences) -> None:
        self._runtime, self._sequences = runtime, sequences
        # Recurrent state goes back to before a draft that failed, and decodes its start again.
        self._replays = not sequences.memory.rolls_back
        self._drafters: WeakKeyDictionary[Job, Drafter] = WeakKeyDictionary()
        self._costs: dict[int, DraftCost] = defaultdict(DraftCost)
        self._payoffs: dict[int, Payoff] = defaultdict(Payoff)
        self._generated: dict[Job, int] = {}  # before this step
        self._from_model: list[Job] = []  # those that asked it for a draft
        self._model_seconds = 0.0

    def extend(self, entries: Entries) -> Entries:
        self._generated = {job: job.generated for job in entries}
        self._from_model, self._model_seconds = [], 0.0
        left = min(self._runtime.longest_draft, self._spare_cells())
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

    def finds_draft(self, jobs: Collection[Job]) -> bool:
        """Whether a step of these replies would get one from their texts. Guesses are scored."""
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

    def conclude(self, entries: Entries, step_seconds: float) -> dict[Job, tuple[int, int]]:
        """After a step's tokens have been sampled. Gives how many were drafted, and accepted."""
        if not all(self._generated.values()):
            return {}
        width, payoff = len(entries), self._payoffs[len(entries)]
        accepted = {job: max(0, job.generated - was - 1) for job, was in self._generated.items()}
        drafted = {job: max(0, entry.outputs - 1) for job, entry in entries.items()}
        replays = any(len(entry.tokens) > entry.outputs for entry in entries.values())
        if not replays:
            self._costs[width].observe(sum(drafted.values()) / width, step_seconds)
        for job in self._from_model:
            payoff.score(drafted[job], accepted[job])
        is_plain = not (replays or any(drafted.values()))
        if is_plain or replays or self._from_model:  # guesses from the text earn it nothing
            gained = sum(accepted.values()) / width
            payoff.observe(step_seconds, self._model_seconds, gained, is_plain)
        return {job: (drafted[job], accepted[job]) for job in entries if drafted[job]}

    def wipe(self) -> None:
        if self._model:
            self._model.wipe()

    def _spare_cells(self) -> int:
        """A draft displaces nobody."""
        admitted = self._sequences.jobs
        spare = self._runtime.context - sum(len(job.tokens) for job in admitted)
        is_plenty = spare >= self._runtime.longest_draft
        return spare if is_plenty else spare + overlap_of(admitted.values())

    def _from_text(self, job: Job, width: int, most: int) -> list[int]:
        drafter = self._drafters.get(job) or self._drafters.setdefault(job, Drafter())
        cost, forced = self._costs[width].relative, job.prompt.sampler.forced()
        return drafter.draft(job.tokens, forced, cost, most, replays=self._replays)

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


def usable(job: Job, draft: list[int]) -> list[int]:
    """Nothing is decoded after the reply's last token."""
    within_limit = draft[: max(0, job.limit - job.generated - 1)]
    text = job.prompt.sampler.text
    return list(takewhile(lambda t: t not in VIRTUAL and text(t) is not None, within_limit))
