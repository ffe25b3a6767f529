"""Stop strings, which may arrive split over any number of tokens."""

from collections.abc import Sequence


class StopFilter:
    """Passes text on as soon as it cannot be the beginning of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.stops = [stop for stop in stops if stop]
        self.found: str | None = None
        self._held = ""

    def push(self, text: str) -> str:
        if self.found:
            return ""
        text, self._held = self._held + text, ""
        # The stop that is complete first wins, so the result is the same however the text is cut.
        hits = [(at + len(stop), at, stop) for stop in self.stops if (at := text.find(stop)) >= 0]
        if hits:
            _, start, self.found = min(hits)
            return text[:start]
        start = min((earliest_partial(text, stop) for stop in self.stops), default=len(text))
        self._held = text[start:]
        return text[:start]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def earliest_partial(text: str, stop: str) -> int:
    start = text.find(stop[0], max(0, len(text) - len(stop)))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
