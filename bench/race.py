"""keepwarm against other servers, through HTTP, interleaved in one run.

    python -m bench.race MODEL... --run short deep \\
        --peer 'llama-server=llama-server -m {model} --port {port} -c 32768'

A cell is the median of the rounds, and half their range. Ratios say how many times better keepwarm
is: the median over the rounds of each round's ratio.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench.encoders import ENCODERS
from bench.moving import MOVING
from bench.scenarios import LONG_PROMPT, REPLY_PROMPT, Scenario, scenarios
from bench.server import KEEPWARM, running

OURS = "keepwarm"


class Result(NamedTuple):
    measure: str
    model: str
    server: str
    value: float


def race(
    models: list[Path], servers: dict[str, str], run: list[Scenario], rounds: int, probes: Path
) -> Iterator[Result]:
    for turn in range(rounds):
        for model in models:
            for scenario in run:
                for name in list(servers)[:: -1 if turn % 2 else 1]:
                    with running(servers[name], model, probes) as server:
                        for measure, value in scenario(server).items():
                            yield Result(measure, model.stem, name, round(value, 2))


def advantage(measure: str, ours: list[float], theirs: list[float]) -> float | None:
    pairs = [
        (a, b) if measure.endswith(("/s", "%")) else (b, a)
        for a, b in zip(ours, theirs, strict=False)
    ]
    ratios = [a / b for a, b in pairs if a and b]
    return statistics.median(ratios) if ratios else None


def summary(values: list[float]) -> str:
    if not values:
        return ""
    middle, spread = statistics.median(values), (max(values) - min(values)) / 2
    return f"{middle:.4g} ±{spread / (abs(middle) or 1):.0%}"


def table(results: Iterable[Result]) -> Iterator[str]:
    values: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    peers: dict[str, None] = {}
    for measure, model, server, value in results:
        values[measure][model][server].append(value)
        peers |= {} if server == OURS else {server: None}
    yield f"| measure | model | {' | '.join([OURS, *peers])} |"
    yield "| --- " * (3 + len(peers)) + "|"
    for measure, by_model in values.items():
        ratios = defaultdict(list)
        for model, by_server in by_model.items():
            cells = [summary(by_server[OURS])]
            for peer in peers:
                cells.append(summary(by_server[peer]))
                if ratio := advantage(measure, by_server[OURS], by_server[peer]):
                    ratios[peer].append(ratio)
                    cells[-1] += f" ({ratio:.2f}x)"
            yield f"| {measure} | {model} | {' | '.join(cells)} |"
        if len(by_model) > 1:
            means = (
                f"{statistics.geometric_mean(ratios[p]):.2f}x" if ratios[p] else "" for p in peers
            )
            yield f"| {measure} | geometric mean | | {' | '.join(means)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--run", nargs="+", choices=scenarios() | ENCODERS | MOVING, required=True)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--flags", default="", help="more flags for keepwarm serve")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--long-prompt", type=int, default=LONG_PROMPT, help="long_chat's tokens")
    parser.add_argument(
        "--reply-prompt", type=int, default=REPLY_PROMPT, help="last_event's tokens"
    )
    options = parser.parse_args()
    known = scenarios(options.long_prompt, options.reply_prompt) | ENCODERS | MOVING
    run = [known[name] for name in options.run]
    servers = {OURS: f"{KEEPWARM} {options.flags}"} | dict(p.split("=", 1) for p in options.peer)
    results = []
    with tempfile.TemporaryDirectory() as probes:
        for result in race(options.models, servers, run, options.rounds, Path(probes)):
            print(json.dumps(result), file=sys.stderr, flush=True)
            results.append(result)
    print(*table(results), sep="\n")


if __name__ == "__main__":
    main()
