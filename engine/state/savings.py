"""How much reading the cache has spared, over all runs on a state folder.

Fixed costs, a small batch and other requests can only make a prefill look slower than a whole
prompt would be read, which would flatter the saving. So tokens are valued at the fastest rate
that their model has shown, and a better measurement corrects the earlier ones too.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keepwarm.engine.state.files import read_json, write_json
from keepwarm.engine.types.events import Statistics
from keepwarm.engine.types.status import Saved

VERSION = 1
SHORTEST_PREFILL = 16  # tokens; the time of fewer is mostly that of one pass over the weights


class Tally(NamedTuple):
    tokens: int = 0
    rate: float = 0.0  # tokens a second; 0 until a prefill was long enough to tell
    ahead: int = 0  # tokens of read-aheads, which the next replies will report as cached

    def after(self, reply: Statistics) -> "Tally":
        read = reply.prompt_tokens - reply.cached_tokens
        telling = read >= SHORTEST_PREFILL and reply.prefill_seconds > 0
        rate = read / reply.prefill_seconds if telling else 0.0
        ahead = min(self.ahead, reply.cached_tokens)
        saved = self.tokens + reply.cached_tokens - ahead
        return Tally(saved, max(self.rate, rate), self.ahead - ahead)


class Savings:
    def __init__(self, state: Path) -> None:
        self._path, self._lock = state / "savings.json", threading.Lock()
        # By model. It is replaced whole, so readers need no lock.
        self._tallies = read_tallies(self._path)
        self._writer = ThreadPoolExecutor(1, "keepwarm-savings")

    def total(self) -> Saved:
        tallies = self._tallies.values()
        seconds = sum((tally.tokens / tally.rate for tally in tallies if tally.rate), 0.0)
        return Saved(sum(tally.tokens for tally in tallies), seconds)

    def prefill_rate(self, model: str) -> float | None:
        return self._tallies.get(model, Tally()).rate or None

    def add(self, model: str, reply: Statistics) -> None:
        self._change(model, lambda tally: tally.after(reply))

    def add_read_ahead(self, model: str, tokens: int) -> None:
        self._change(model, lambda tally: tally._replace(ahead=tally.ahead + tokens))

    def clear(self) -> None:
        with self._lock:
            self._tallies = {}
        self._writer.submit(self._write).result()

    def close(self) -> None:
        self._writer.shutdown()

    def _change(self, model: str, change: Callable[[Tally], Tally]) -> None:
        """Called by the thread that delivers tokens, so it does not wait for the disk."""
        with self._lock:
            before = self._tallies.get(model, Tally())
            if (now := change(before)) != before:
                self._tallies = self._tallies | {model: now}
                self._writer.submit(self._write)

    def _write(self) -> None:
        models = {model: tally._asdict() for model, tally in self._tallies.items()}
        with suppress(OSError):
            write_json(self._path, {"version": VERSION, "models": models})


def read_tallies(path: Path) -> dict[str, Tally]:
    tallies = {}
    match read_json(path):
        case {"models": dict(models)}:
            for model, fields in models.items():
                match fields:
                    case {"tokens": int(tokens), "rate": float(rate), "ahead": int(ahead)}:
                        tallies[model] = Tally(tokens, rate, ahead)
                    case {"tokens": int(tokens), "rate": float(rate)}:
                        tallies[model] = Tally(tokens, rate)
    return tallies
