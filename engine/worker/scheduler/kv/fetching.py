"""A job's race with the shared store, whose files come into the state folder, the last first.

The job waits while the fetch is ahead of a prefill, or little behind. Otherwise it prefills from
its beginning, and is restored from where the two meet.
"""

import time

from keepwarm.engine.ipc.quota import Fetch, Unwanted
from keepwarm.engine.sessions.cache.disclosure import Disclosure
from keepwarm.engine.sessions.cache.shared import Inquiry
from keepwarm.engine.sessions.cache.tree import Point
from keepwarm.engine.sessions.cache.writer import Save
from keepwarm.engine.sessions.format.names import pack_tokens
from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.kv.memory import Memory

EVICTED = 32  # tokens. If more than these are missing of a turn that was served here, it asks.
MOMENT = 0.002  # seconds for which the loop pauses, so that other jobs lose next to nothing


class Fetching:
    def __init__(
        self, inquiry: Inquiry, usable: Disclosure, memory: Memory, row_size: int, resumable: int
    ) -> None:
        """`resumable` is how far memory and the disk bring the job."""
        self._inquiry, self._usable, self._resumable = inquiry, usable, resumable
        self._needs_checkpoint, self._row_size = not memory.rolls_back, row_size
        inquiry.is_spent = True
        if resumable + EVICTED < inquiry.expected:
            inquiry.ask()
        self.is_over = not inquiry.is_asked or len(usable.tokens) - resumable <= 1
        self.is_waiting = False
        self.end: int | None = None  # of what is being fetched
        self.arrived = 0  # tokens
        self._waited, self._asked_at = 0.0, time.monotonic()

    @property
    def stop(self) -> int | None:
        """A step that goes no further is needless once the fetch is whole, and can be dropped."""
        return None if self.is_over else self.end

    def take_news(self, save: Save, tip: Point, most: int) -> bool:
        """Whether files have come. `tip` is where the rows on the disk end."""
        inquiry = self._inquiry
        if inquiry.found and self.end is None and not self.is_over:
            self._ask(save, tip, most)
        news, inquiry.news = inquiry.news, []
        count = sum(each.tokens for each in news)
        self.arrived += count
        self.is_over |= any(each.state != "more" for each in news)
        return count > 0

    def wait(self, position: int, prefill_rate: float | None) -> None:
        """For a moment, if that is better than to prefill."""
        now = time.monotonic()
        self._waited += (now - self._asked_at) * self.is_waiting
        gained = self.arrived / prefill_rate if prefill_rate else 0
        if self.end is not None and position >= self.end:
            self.close()
        is_ahead = self._waited < self._inquiry.patience + gained
        if self.is_waiting and not (is_ahead or self.arrived or self.is_over):
            self._inquiry.give_up()
        self.is_waiting = not self.is_over and (is_ahead or bool(self._inquiry.news))
        self._asked_at = now
        if self.is_waiting:
            time.sleep(MOMENT)

    def close(self) -> None:
        if self.end is not None and not self.is_over:
            self._inquiry.quota.tell(Unwanted(self._inquiry.number))
        self.is_over = True

    def _ask(self, save: Save, tip: Point, most: int) -> None:
        """For the chat that was found, or else for the system prompt."""
        inquiry, tokens = self._inquiry, self._usable.tokens
        assert inquiry.found
        common = common_length(inquiry.tokens, tokens)
        # It is cut here, because a stored chat's end would show anyone how far it matches.
        end = self._usable.of(common, common if common == len(inquiry.tokens) else 0)
        pieces = inquiry.found.pieces if end >= inquiry.opening else []
        end = max(end, inquiry.opening)
        if self._needs_checkpoint:
            end = min(end, most)
        if min(end, most) <= self._resumable or save.failure:
            self.is_over = True
            return
        self.end, parent = end, tip.segment.id if tip.segment else ""
        fetch = Fetch(
            inquiry.number,
            save.session,
            inquiry.found.home,
            pieces,
            pack_tokens(tokens[:end]),
            parent,
            tip.position,
            self._resumable,
            self._row_size,
            self._needs_checkpoint,
        )
        inquiry.quota.tell(fetch)
