"""Which choice is fastest, given a way to time one. One setting varies at a time.

Timings swing with heat and with other programs. So a rival replaces the best only by winning
every one of several rounds clearly, each round a pair of trials side by side.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from keepwarm.engine.hardware import threads
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.types.errors import EngineError

ROUNDS = 3
MARGIN = 1.05
PROMPT_TOKENS, REPLY_TOKENS = 300, 100  # of the turn by which both phases are weighed


class Speed(NamedTuple):
    """In tokens a second, or in anything proportional."""

    prefill: float
    decode: float


Score = Callable[[Speed], float]


def turns_per_second(speed: Speed) -> float:
    return 1 / (PROMPT_TOKENS / speed.prefill + REPLY_TOKENS / speed.decode)


@dataclass
class Record:
    """One choice's trials. A single failure rules it out."""

    speeds: list[Speed] = field(default_factory=list)
    failure: EngineError | None = None

    @property
    def speed(self) -> Speed | None:
        return None if self.failure else Speed(*map(median, zip(*self.speeds, strict=True)))


@dataclass(frozen=True)
class Candidate:
    label: str
    speed: Speed | None
    failure: EngineError | None
    fastest: bool
    chosen: bool


@dataclass(frozen=True)
class Comparison:
    setting: str
    candidates: Sequence[Candidate]  # the default first


class Search:
    def __init__(self, measure: Callable[[Choice], Speed], announce: Callable[[str], None]) -> None:
        self._measure, self._announce = measure, announce
        self._records: dict[Choice, Record] = {}
        self.comparisons: list[Comparison] = []

    def compare(
        self, setting: str, candidates: dict[str, Choice], score: Score = turns_per_second
    ) -> Choice:
        """The winner. The first candidate is the default. Raises its failure if none can run."""
        default, *rivals = candidates

        def trial(label: str, again: bool) -> float:
            record = self._records.setdefault(candidates[label], Record())
            if not record.failure and (again or not record.speeds):
                self._announce(f"{setting}: {label}")
                try:
                    record.speeds.append(self._measure(candidates[label]))
                except EngineError as error:
                    record.failure = error
            return 0 if record.failure else score(record.speeds[-1])

        def wins(rival: str, best: str) -> bool:
            return all(
                MARGIN * trial(best, again=done > 0) < trial(rival, again=done > 0)
                for done in range(ROUNDS)
            )

        # The most promising goes first, which spares the others their further rounds.
        first_scores = {label: trial(label, again=False) for label in candidates}
        best = default
        for rival in sorted(rivals, key=first_scores.__getitem__, reverse=True):
            if wins(rival, best):
                best = rival

        records = {label: self._records[choice] for label, choice in candidates.items()}
        scores = {label: score(r.speed) for label, r in records.items() if r.speed}
        if failure := records[best].failure:
            if not scores:
                raise failure
            best = next(iter(scores))
        fastest = max(scores, key=scores.__getitem__)
        results = [
            Candidate(label, r.speed, r.failure, label == fastest, label == best)
            for label, r in records.items()
        ]
        self.comparisons.append(Comparison(setting, results))
        return candidates[best]

    def speed(self, choice: Choice) -> Speed | None:
        return self._records[choice].speed if choice in self._records else None


def fastest_threads(search: Search, base: Choice) -> Choice:
    """The phases do not affect each other, so one trial serves both comparisons."""
    candidates = {str(threads.usual()): base} | {
        str(other): replace(base, decode_threads=other, prefill_threads=other)
        for other in threads.alternatives()
    }
    if len(candidates) == 1:
        return base
    prefill = search.compare("prefill threads", candidates, attrgetter("prefill"))
    decode = search.compare("decode threads", candidates, attrgetter("decode"))
    return replace(prefill, decode_threads=decode.decode_threads)
