"""How much of the waiting prompts one step prefills. Steps are sized by time, not by tokens."""

ALONE = 0.8  # seconds; long enough for large batches, short enough to notice a hang-up
BESIDE_OTHERS = 0.25  # while replies are being written, or a request may be about to come
FIRST_STEP = 64  # tokens, before anything has been measured
SMALLEST_STEP = 8
GRAIN = 32  # kernels work in tiles of tokens


class Pace:
    def __init__(self, batch: int) -> None:
        self._batch = batch
        self.rate: float | None = None  # tokens a second

    def budget(self, seconds: float) -> int:
        tokens = FIRST_STEP if self.rate is None else int(self.rate * seconds)
        rounded = tokens - tokens % GRAIN if tokens > GRAIN else max(tokens, SMALLEST_STEP)
        return min(rounded, self._batch)

    def observe(self, tokens: int, seconds: float) -> None:
        # A short step is mostly overhead, and says little about a full one.
        if tokens >= min(GRAIN, self.budget(BESIDE_OTHERS)) and seconds > 0:
            rate = tokens / seconds
            self.rate = rate if self.rate is None else (self.rate + rate) / 2


def share(budget: int, wants: list[int]) -> list[int]:
    """Equal shares, where what a short prompt leaves goes to the longer ones."""
    shares = [0] * len(wants)
    for served, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        shares[index] = min(wants[index], budget // (len(wants) - served))
        budget -= shares[index]
    return shares
