"""Whether a draft model pays. Unlike a guess from the text, its guesses cost time even to score.

So it has credit, in plain steps: what its drafts saved, less all that they cost. Without credit it
rests. Resting earns a little, which bounds what trying again can lose.
"""

from collections import deque
from statistics import median

from keepwarm.engine.worker.scheduler.speculation.drafts import average, best_length

FIRST_CREDIT, MOST_CREDIT = 20.0, 40.0
RESTING_EARNS = 0.02  # for each step
PLAIN_EVERY = 24  # steps, to keep the time of a plain one current
PLAIN_SAMPLES = 3


class Payoff:
    def __init__(self) -> None:
        self.is_on, self._credit = True, FIRST_CREDIT
        self._acceptance, self._draft_cost = 0.7, 0.1  # of one token, the cost in plain steps
        self._plain: deque[float] = deque(maxlen=PLAIN_SAMPLES)  # seconds
        self._since_plain = 0

    def length(self, check_cost: float, most: int, replays: bool) -> int:
        """How many tokens to ask the model for, if checking each costs that many plain steps."""
        if not self.is_on or len(self._plain) < PLAIN_SAMPLES or self._since_plain >= PLAIN_EVERY:
            return 0
        return max(1, best_length(self._acceptance, check_cost, most, replays, self._draft_cost))

    def observe_draft(self, tokens: int, seconds: float) -> None:
        if tokens:
            self._draft_cost = average(self._draft_cost, seconds / tokens / median(self._plain))

    def score(self, drafted: int, accepted: int) -> None:
        for was_right in [True] * accepted + [False] * (accepted < drafted):
            self._acceptance = average(self._acceptance, was_right)

    def observe(self, step: float, model: float, accepted: float, is_plain: bool) -> None:
        """A step's seconds, the draft model's, and the tokens that drafts added to each reply."""
        self._since_plain = 0 if is_plain else self._since_plain + 1
        if is_plain:
            self._plain.append(step)
        if not self.is_on:
            self._credit += RESTING_EARNS
        elif self._plain:
            usual = median(self._plain)
            self._credit += accepted - (model + (0 if is_plain else step - usual)) / usual
        self._credit = min(max(self._credit, 0), MOST_CREDIT)
        self.is_on = self._credit > 0 if self.is_on else self._credit >= FIRST_CREDIT / 2
