"""What each client is told: its reply's events, its progress, and the statistics at the end."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import Delta, Finished, FinishReason, Progress
from keepwarm.engine.types.request import Message
from keepwarm.engine.worker.scheduler.output.outbox import Batch, Outbox
from keepwarm.engine.worker.scheduler.output.reply import ReplyWriter
from keepwarm.engine.worker.scheduler.output.statistics import Tally
from keepwarm.engine.worker.scheduler.request import Job, Outcome, failure_of


class Reporter:
    def __init__(self, send: Callable[[Batch], None]) -> None:
        self._outbox = Outbox(send)
        self._replies: dict[Job, ReplyWriter] = {}
        self._failures: dict[Job, EngineError] = {}  # Each ends its reply after the next step.
        self.tallies: dict[Job, Tally] = {}

    def open(self, job: Job) -> None:
        """From any thread, as the parser has a continued message to read."""
        self._replies[job] = ReplyWriter(job.prompt.parser, [*job.request.stop, *job.prompt.stops])
        self.tallies[job] = Tally(job)

    def message(self, job: Job) -> Message:
        return self._replies[job].message

    def has_stops(self, job: Job) -> bool:
        return self._replies[job].has_stops

    def take(self, job: Job, tokens: Iterable[int]) -> Outcome | None:
        """Every sampled token comes this way, until one ends the reply or something fails."""
        reply, tally = self._replies[job], self.tallies[job]
        try:
            for token in tokens:
                job.tokens.append(token)
                job.generated += 1
                tally.first_token_at = tally.first_token_at or time.monotonic()
                if (piece := job.prompt.sampler.text(token)) is None:
                    return "stop"
                self._outbox.post(job, reply.push(piece, token))
                if reply.stop or job.generated >= job.limit:
                    return "stop" if reply.stop else "length"
        except Exception as error:  # Such as that of a grammar with no way on.
            return failure_of(error)
        return self._failures.get(job)

    def sampled(self, job: Job, entry: BatchEntry, rows: range) -> Iterator[int]:
        """A token from each row of a step, for as long as they are the ones that were drafted."""
        sampler, alternatives = job.prompt.sampler, job.request.logprobs
        if job.is_scoring:
            rows = self._score(job, entry.start, rows)
        drafted = iter(entry.tokens[len(entry.tokens) - len(rows) + 1 :])
        for row in rows:
            token = sampler.sample(row)
            if alternatives is not None and sampler.text(token) is not None:
                self._outbox.post(job, [sampler.logprob(row, token, alternatives)])
            yield token
            if token != next(drafted, None):
                return

    def show_progress(self, job: Job, done: int) -> None:
        tally = self.tallies[job]
        tally.shown = max(tally.shown, done)
        progress = Progress(tally.as_counted(tally.shown), tally.cached, len(job.prompt.tokens))
        self._outbox.post(job, [progress])

    def can_wait(self, seconds: float) -> bool:
        return self._outbox.can_wait(seconds)

    def send(self, running: Iterable[Job]) -> None:
        for job in running:
            self._write(job, self._replies[job].catch_up)
        self._outbox.flush()

    def end(self, job: Job, outcome: Outcome) -> None:
        reply, tally = self._replies[job], self.tallies[job]
        self._write(job, reply.catch_up if isinstance(outcome, EngineError) else reply.finish)
        if isinstance(outcome := self._failures.pop(job, outcome), EngineError):
            self._outbox.post(job, [outcome])
        else:
            tally.reason, tally.ended_at = outcome, time.monotonic()
        self._outbox.flush()

    def close(self, job: Job, save_failure: str | None) -> None:
        """Send the last event of a reply that ran to its end."""
        reply, tally = self._replies.pop(job), self.tallies.pop(job)
        self._failures.pop(job, None)
        if not tally.reason:
            return
        reason: FinishReason = "stop" if reply.stop else tally.reason
        if reason == "stop" and not reply.stop and reply.message.tool_calls:
            reason = "tool_calls"
        statistics = tally.statistics(reply.reasoning_tokens, save_failure)
        stop = reply.stop if reply.stop in job.request.stop else None
        self._outbox.post(job, [Finished(reason, statistics, stop)])
        self._outbox.flush()

    def _write(self, job: Job, deltas: Callable[[], list[Delta]]) -> None:
        try:
            self._outbox.post(job, deltas())
        except Exception as error:
            self._failures.setdefault(job, failure_of(error))

    def _score(self, job: Job, start: int, rows: range) -> range:
        """Send the prompt's log probabilities. Gives the row for the reply, if it has come."""
        sampler, tally = job.prompt.sampler, self.tallies[job]
        alternatives = job.request.logprobs or 0
        if not tally.scored:  # Nothing predicts the first token.
            first = sampler.logprob(rows[0], job.tokens[0], alternatives)
            self._outbox.post(job, [replace(first, logprob=0, top=())])
            tally.scored = 1
        for position, row in enumerate(rows, start + 1):
            if tally.scored <= position < len(job.tokens):
                self._outbox.post(job, [sampler.logprob(row, job.tokens[position], alternatives)])
                tally.scored = position + 1
        return rows[-1:] if job.limit and start + len(rows) == len(job.tokens) else range(0)
