"""How much of the waiting prompts one step prefills. Steps are sized by time, not by tokens.

A slow device needs long steps for large batches, and a mixture of experts needs hundreds of tokens
in one. So a lone prompt gets long steps, where they can be dropped when somebody comes.
"""

LONG = 6.0  # seconds, for a lone prompt on a runtime that can drop the step when somebody comes
ALONE = 0.8  # for prompts otherwise: short enough to notice a hang-up or a newcomer
BESIDE_OTHERS = 0.25  # while replies are being written, or a request may be about to come
FIRST_STEP = 64  # tokens, before anything has been measured
SMALLEST_STEP = 8
GRAIN = 32  # kernels work in tiles of tokens


class Pace:
    def __init__(self, batch: int) -> None:
        self._batch = batch
        self.rate: float | None = None  # tokens a second
        self._first_step = FIRST_STEP
        self._least_rate = 0.0  # what a short step has shown

    def budget(self, seconds: float) -> int:
        tokens = self._first_step if self.rate is None else int(self.rate * seconds)
        rounded = tokens - tokens % GRAIN if tokens > GRAIN else max(tokens, SMALLEST_STEP)
        return min(rounded, self._batch)

    def long_budget(self, wanted: int) -> int:
        """A little more than `LONG` allows, rather than leave a few tokens for another step."""
        tokens = (
            self.budget(LONG) if self.rate else max(self._first_step, int(self._least_rate * LONG))
        )
        return min(wanted if wanted <= 1.25 * tokens else tokens, self._batch)

    def is_long(self, tokens: int) -> bool:
        return tokens > (self.budget(ALONE) if self.rate else SMALLEST_STEP)

    def lose_step(self) -> None:
        """Until the rate is known, the next one must be short enough to be seen to its end."""
        self._first_step = SMALLEST_STEP

    def observe(self, tokens: int, seconds: float) -> None:
        # A short step is mostly overhead, and says little about a full one.
        rate = self._least_rate = tokens / max(seconds, 1e-9)
        if tokens >= min(GRAIN, self.budget(BESIDE_OTHERS)):
            self.rate = rate if self.rate is None else (self.rate + rate) / 2


def share(budget: int, wants: list[int]) -> list[int]:
    """Equal shares, where what a short prompt leaves goes to the longer ones."""
    shares = [0] * len(wants)
    for served, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        shares[index] = min(wants[index], budget // (len(wants) - served))
        budget -= shares[index]
    return shares
