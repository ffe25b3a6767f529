"""How many of a pool's threads decode, from the times of its real steps.

A step has hundreds of barriers. At each, all threads wait for one whose core another program has
taken, so fewer threads can be several times as fast. Nor do more help once memory is the limit.
"""

from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from statistics import fmean

STEPS, SECONDS = 3, 0.03  # the least for which a count is tried, to span a few time slices
AS_FAST, SLOWER = 1.05, 1.3
# Between two surveys, decoding lasts this many times as long as the last one wasted.
SOON, SELDOM = 40, 200
LEAST_WASTE = 0.01  # seconds

Survey = Generator[int, float, tuple[int, float]]


class ThreadCount:
    def __init__(self, most: int) -> None:
        counts = {most, most - 1, most - 2, most * 3 // 4, most // 2, most // 4, 1}
        self._counts = sorted((count for count in counts if count > 0), reverse=True)
        self._chosen = self._tried = most
        self._survey: Survey | None = None
        self._size = 0  # the tokens in the survey's steps, as only steps of one size compare
        self._since = self._waste = 0.0
        self._recent = defaultdict[int, deque[float]](lambda: deque(maxlen=STEPS + 1))
        self._fastest: dict[int, float] = {}

    def for_step(self, tokens: int) -> int:
        return self._tried if self._survey and tokens == self._size else self._chosen

    def observe(self, tokens: int, seconds: float, steps: int = 1) -> None:
        """So many steps of `tokens` each have run with the count that `for_step` gave."""
        count = self.for_step(tokens)
        for _ in range(steps):
            if self.for_step(tokens) == count:
                self._observe(tokens, seconds / steps)

    def _observe(self, tokens: int, seconds: float) -> None:
        if self._survey and tokens == self._size:
            self._go_on(self._survey, seconds)
            return
        self._since += seconds
        (recent := self._recent[tokens]).append(seconds)
        if len(recent) <= STEPS or len(self._counts) == 1:
            return
        usual = fmean(recent)
        fastest = self._fastest[tokens] = min(usual, self._fastest.get(tokens, usual))
        may_gain = self._chosen < self._counts[0] or usual > SLOWER * fastest
        if self._since >= self._waste * (SOON if may_gain else SELDOM):
            self._survey, self._size = survey(self._counts, usual), tokens
            self._tried = next(self._survey)
            self._recent.clear()

    def _go_on(self, survey: Survey, seconds: float) -> None:
        self._recent.clear()  # so another size takes over only if this one has stopped coming
        try:
            self._tried = survey.send(seconds)
        except StopIteration as end:
            best, self._waste = end.value
            # Most disturbances are brief, so a loss of threads is checked again at once.
            self._since = SOON * self._waste if best < self._chosen else 0.0
            self._chosen, self._survey = best, None
            self._fastest.clear()


def survey(counts: Sequence[int], usual: float) -> Survey:
    """Yields a count for each step and is sent its time. Gives the best count, and the waste."""
    steps: dict[int, list[float]] = {}
    means: dict[int, float] = {}
    for count in counts:
        times = steps[count] = []
        while len(times) < STEPS or sum(times) < SECONDS:
            times.append((yield count))
            if fmean(times) > SLOWER * min([usual, *means.values()]):
                break
        means[count] = fmean(times)
        # With several cores taken, a few threads fewer are only slower still.
        if 2 * count <= counts[0] and means[count] > SLOWER * min(means.values()):
            break
    best = max(count for count, mean in means.items() if mean <= AS_FAST * min(means.values()))
    waste = sum(len(steps[count]) * max(0, mean - means[best]) for count, mean in means.items())
    return best, max(waste, LEAST_WASTE)
