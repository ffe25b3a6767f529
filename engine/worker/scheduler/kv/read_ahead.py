"""The next turn's beginning is prefilled while idle, where it will not be what was decoded: the
template rewrites the last reply, or the chat is about to lose its oldest turns.
"""

from collections import deque
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass, replace

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.kv import checkpoints
from keepwarm.engine.worker.scheduler.kv.sequences import Sequences
from keepwarm.engine.worker.scheduler.request import Job

Render = Callable[[Callable[[], Prompt]], Future[Prompt]]  # It does that beside the loop.


@dataclass(eq=False)
class NextTurn:
    """What the prompt after a reply will begin with. It is rendered only once it is wanted."""

    session: Tag
    reply: Message
    prompt: Callable[[], Prompt]  # of the turn that has ended
    decoded: list[int] | None = None
    before_reply: int = 0
    rendering: Future[Prompt] | None = None

    def render(self) -> Prompt:
        ended = self.prompt()
        tokens = ended.next_turn_prefix(self.reply)
        points = [*(point for point in ended.branch_points if point > 0), self.before_reply]
        return replace(ended, tokens=tokens, parser=None, branch_points=points)


class ReadAheads:
    """Those that wait for an idle moment, the newest first."""

    def __init__(self, sequences: Sequences, render: Render) -> None:
        self._sequences, self._render, most = sequences, render, sequences.pool.sequences
        self._rewritten: deque[NextTurn] = deque(maxlen=most)
        self._interrupted: deque[Job] = deque(maxlen=most)
        self._to_cut: deque[NextTurn] = deque(maxlen=most)  # These have room for another turn.
        self.is_paused = False

    def __bool__(self) -> bool:
        return not self.is_paused and bool(self._rewritten or self._interrupted or self._to_cut)

    def after(self, ended: Job, reply: Message) -> NextTurn | None:
        if not (ended.generated and ended.session):
            return None
        decoded, point = list(self._sequences[ended].tokens), checkpoints.before_reply(ended)
        return NextTurn(ended.session, reply, lambda: ended.prompt, decoded, point)

    def add(self, turn: NextTurn, after_cut: Callable[[], Prompt] | None) -> None:
        self._rewritten.append(turn)
        if after_cut:
            self._to_cut.append(NextTurn(turn.session, turn.reply, after_cut))

    def put_back(self, job: Job) -> None:
        self._interrupted.append(replace(job))

    def render(self, turn: NextTurn, *, wait: bool = False) -> bool:
        """Start that, if it has not started. Whether it has ended."""
        turn.rendering = turn.rendering or self._render(turn.render)
        return bool(futures.wait([turn.rendering], None if wait else 0).done)

    def job_for(self, turn: NextTurn) -> Job | None:
        """Of a rendered turn. None if that will simply go on from the tokens that were decoded.

        If rendering has failed, the client is told so when it sends that turn.
        """
        assert turn.rendering
        if turn.rendering.exception() or not (prompt := turn.rendering.result()).tokens:
            return None
        job = Job(None, Request(), prompt, turn.session, limit=0)
        tokens = self._sequences.aligned(job)
        goes_on = turn.decoded and common_length(tokens, turn.decoded) == len(turn.decoded)
        if goes_on or len(tokens) >= self._sequences.pool.cells:
            return None
        return replace(job, prompt=replace(prompt, tokens=tokens))

    def take(self) -> Job | None:
        """The next, unless it has yet to be rendered or turns out to be needless."""
        if not self:
            return None
        if self._interrupted and not self._rewritten:
            return self._interrupted.pop()
        turns = self._rewritten or self._to_cut
        return self.job_for(turns.pop()) if self.render(turns[-1]) else None

    def drop(self, is_dropped: Callable[[Tag | None], bool]) -> None:
        for turns in self._rewritten, self._to_cut:
            for turn in [turn for turn in turns if is_dropped(turn.session)]:
                turns.remove(turn)
        for job in [job for job in self._interrupted if is_dropped(job.session)]:
            self._interrupted.remove(job)
