"""A recording's requests are sent to a server, and what it prefills is set against what is new."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.agents import puppet
from bench.agents.growth import Growth, growths, request_of
from bench.server import Server
from keepwarm import Engine, ModelSettings, Settings

Entry = dict[str, Any]

TARGET = 1.1
MARKUP = 32  # tokens; fewer than these beyond the target are no miss
LIMITS = {"/v1/responses": "max_output_tokens"}


@dataclass
class Row:
    prompt: int = 0
    prefilled: int = 0
    generated: int = 0
    read_ahead: int = 0
    added: int | None = None  # A conversation's first request has none.
    cause: str = ""
    is_refused: bool = False

    @property
    def is_miss(self) -> bool:
        return self.read_ahead + self.prefilled > TARGET * (self.added or 0) + MARKUP


def read_recording(path: Path, next_day: bool) -> list[Entry]:
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    return [e for e in entries if next_day or e["time"] - entries[0]["time"] < 12 * 3600]


def measure(entries: Sequence[Entry], model: Path, context: int) -> list[Growth | None]:
    """In the model's own tokens and template."""
    with tempfile.TemporaryDirectory() as state:
        own = ModelSettings(context=context, threads=1, backend="cpu")
        settings = Settings(models=(), other_stores=False, state=Path(state), defaults=own)
        with Engine(model, settings=settings) as engine:
            return list(growths(list(map(request_of, entries)), engine.count_tokens))


def replay(
    entries: Sequence[Entry], model: Path, flags: str, peer: str | None = None, kill: bool = False
) -> Iterator[Row]:
    """On keepwarm with those flags, or else on the peer.

    A kill comes as soon as the reply has. Otherwise, a read-ahead is given time to end.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        server = Server(peer or f"{puppet.command(folder)} {flags}", model, folder)
        puppet.set_clock(folder, entries[0]["time"])
        try:
            server.start()
            for number, entry in enumerate(entries, 1):
                puppet.set_clock(folder, entry["time"])
                row = send(server, entry, model.stem, is_scripted=peer is None)
                if kill:
                    server.kill()
                while not kill and (folder / puppet.BUSY).exists():
                    time.sleep(0.01)
                row.read_ahead = puppet.take_read_aheads(folder)
                yield row
                if kill and number < len(entries):
                    server.start()
        finally:
            server.kill()


def send(server: Server, entry: Entry, model: str, is_scripted: bool) -> Row:
    """A peer cannot be made to give the recorded reply, so it is asked for one token."""
    body = {name: value for name, value in entry["body"].items() if name != "stream_options"}
    body |= {"model": model, "stream": False}
    body |= {} if is_scripted else {LIMITS.get(entry["path"], "max_tokens"): 1}
    response = server.http.post(entry["path"], json=body)
    if not response.is_success:
        return Row(cause=f"refused: {response.text[:300]}", is_refused=True)
    reply = response.json()
    usage, reason = reply["usage"], reply.get("cache", {}).get("reason", "")
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    counted = usage.get("prompt_tokens", usage.get("input_tokens"))
    prompt = counted + usage.get("cache_read_input_tokens", 0)  # Anthropic counts these apart.
    generated = usage.get("completion_tokens", usage.get("output_tokens"))
    return Row(prompt, counted - details.get("cached_tokens", 0), generated, cause=reason)


def with_growth(rows: Iterator[Row], grown: Sequence[Growth | None]) -> Iterator[Row]:
    """What a server has decoded itself is not new to it."""
    generated = []
    for row, growth in zip(rows, grown, strict=True):
        generated.append(row.generated)
        if growth:
            row.added = growth.tokens - (0 if growth.follows is None else generated[growth.follows])
            row.cause = "; ".join(filter(None, [*growth.changes, row.cause]))
        yield row


def totals(rows: Sequence[Row]) -> tuple[int, int]:
    """Prefilled and added, after each conversation's first request."""
    later = [row for row in rows if row.added is not None and not row.is_refused]
    prefilled = sum(row.prefilled for row in later) + sum(row.read_ahead for row in rows)
    return prefilled, sum(row.added or 0 for row in later)


def report(title: str, rows: Iterator[Row], shows_all: bool) -> None:
    print(f"\n{title}\nrequest   prompt    added  prefilled  read ahead  cause", flush=True)
    seen = []
    for number, row in enumerate(rows, 1):
        seen.append(row)
        if shows_all or row.is_miss or row.is_refused:
            added = "first" if row.added is None else row.added
            counts = f"{number:7} {row.prompt:8} {added:>8} {row.prefilled:10} {row.read_ahead:11}"
            print(counts, "", row.cause, flush=True)
    prefilled, added = totals(seen)
    ratio = f"{prefilled / added:.2f}" if added else "none"
    first = sum(row.prefilled for row in seen if row.added is None)
    print(
        f"{title}: {prefilled} prefilled for {added} added, ratio {ratio}; {first} in first "
        f"requests; {sum(row.is_refused for row in seen)} of {len(seen)} refused"
    )
