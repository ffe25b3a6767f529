"""Guess the next tokens from the conversation's own text or a grammar, and check them in one step.

Every token is still sampled from the model's logits. A guess only decides whether the logits
after it are of any use, so the reply's distribution is untouched.
"""

from array import array
from collections import deque

LONGEST_NGRAM, SHORTEST_NGRAM = 8, 2  # tokens that must have occurred before
LONG_NGRAM = 4
MEMORY = 0.9  # of the running averages
LEAST_GAIN = 1.05
TYPICAL_COST, DEAREST = 0.25, 3.0  # of a drafted token, in steps
FORGIVEN_AFTER, AFTERMATH = 2000, 2  # steps


def best_length(
    acceptance: float, cost: float, most: int, replays: bool = False, guess_cost: float = 0
) -> int:
    """The draft that gives the most tokens for its time. Costs are in steps, for each token.

    With `replays`, a draft that fails has its right tokens decoded again.
    """
    best, best_gain, tokens, steps = 0, LEAST_GAIN, 1.0, 1.0
    for length in range(1, most + 1):
        tokens += acceptance**length
        fails_here = acceptance ** (length - 1) * (1 - acceptance)
        steps += cost + guess_cost + replays * fails_here * length * cost
        if (gain := tokens / steps) > best_gain:
            best, best_gain = length, gain
    return best


class DraftCost:
    """What one more token in a step costs on this device, as measured."""

    def __init__(self) -> None:
        self.relative = TYPICAL_COST
        self._plain: deque[float] = deque(maxlen=9)  # seconds
        self._drafted, self._aftermath = 0.0, 0

    def observe(self, drafted: float, seconds: float) -> None:
        """`drafted` is the mean over the step's replies."""
        if not drafted and not self._aftermath:
            self._plain.append(seconds)
            # A run of rejected drafts must not rule them out for good.
            self.relative -= max(0, self.relative - TYPICAL_COST) / FORGIVEN_AFTER
        elif self._plain:
            self._drafted = drafted or self._drafted
            usual = sorted(self._plain)[len(self._plain) // 2]
            extra = min((seconds / usual - 1) / self._drafted, DEAREST)
            # After a step of another size a GPU records its graph again, at the draft's cost.
            self.relative = max(
                0, average(self.relative, extra if drafted else self.relative + extra)
            )
            self._aftermath = AFTERMATH if drafted else self._aftermath - 1


class Drafter:
    def __init__(self) -> None:
        self._seen = array("i")
        self._guess: list[int] = []
        self._source = "short n-gram"
        self._acceptance = {"short n-gram": 0.3, "long n-gram": 0.7, "grammar": 0.8}

    def draft(
        self, tokens: list[int], forced: list[int], cost: float, most: int, *, replays: bool
    ) -> list[int]:
        self._score(tokens[len(self._seen) :])
        self._seen.extend(tokens[len(self._seen) :])
        start, ngram = self._last_occurrence()
        repeat = (
            "long n-gram" if ngram >= LONG_NGRAM else "short n-gram",
            tokens[start : start + most],
        )
        self._source, self._guess = ("grammar", forced) if forced else repeat
        return self._guess[: best_length(self._acceptance[self._source], cost, most, replays)]

    def _score(self, said: list[int]) -> None:
        """Guesses that were not worth checking are scored too, so drafting can come back on."""
        for guessed, token in zip(self._guess, said, strict=False):
            rate = self._acceptance[self._source]
            self._acceptance[self._source] = average(rate, guessed == token)
            if guessed != token:
                break

    def _last_occurrence(self) -> tuple[int, int]:
        """What followed the longest n-gram that has occurred before, and that n-gram's length."""
        size, text = self._seen.itemsize, self._seen.tobytes()
        found = len(self._seen), 0
        ngram = SHORTEST_NGRAM
        while ngram <= LONGEST_NGRAM:
            at = text.rfind(text[-ngram * size :], 0, len(text) - size)
            if at < 0 or at % size:
                break
            found, ngram = (at // size + ngram, ngram), ngram * 2
        return found


def average(old: float, new: float) -> float:
    return MEMORY * old + (1 - MEMORY) * new
