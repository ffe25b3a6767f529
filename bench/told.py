"""Whether a model heeds a change that it is told in the chat, as well as one that it reads cold.

    python -m bench.told MODEL_FILE [--trials 12]

Each trial is a short chat. Then a tool or the date changes, and the next question depends on it.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from bench.facts import CITIES, fact
from keepwarm import Engine, Message, ModelSettings, Request, Sampling, Settings, Tool

SUBJECTS = ["weather", "population", "altitude", "currency"]
NICKNAMES = ["Zorp", "Quill", "Maple", "Drum"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
RULES = "You are a helpful assistant."


class Trial(NamedTuple):
    before: Request  # without its messages, but for the system prompt
    after: Request
    question: str
    is_right: Callable[[Message], bool]


def tool(subject: str) -> Tool:
    return Tool(f"get_{subject}", f"Gives the {subject} of a city.", CITY)


def opening(*tools: Tool, system: str = RULES) -> Request:
    """A small model never calls a tool unless it must, so it is only left to choose one."""
    choice: Literal["required", "auto"] = "required" if tools else "auto"
    return Request(messages=[Message("system", system)], tools=tools, tool_choice=choice)


def calls(wanted: Tool, city: str) -> Callable[[Message], bool]:
    return lambda reply: any(
        c.name == wanted.name and city.lower() in c.arguments.lower() for c in reply.tool_calls
    )


def trials(number: int) -> Iterator[tuple[str, Trial]]:
    subject, other, third = (SUBJECTS[(number + step) % len(SUBJECTS)] for step in range(3))
    wanted, first, second, city = tool(subject), tool(other), tool(third), CITIES[number % 19]
    question, is_right = f"Look up the {subject} of {city}.", calls(wanted, city)
    both = opening(first, wanted)
    yield "calls the added tool", Trial(opening(first), both, question, is_right)
    yield "calls an old tool after one is added", Trial(opening(wanted), both, question, is_right)
    before = opening(second, first, wanted)
    yield "calls an old tool after one has gone", Trial(before, both, question, is_right)

    nickname = NICKNAMES[number % len(NICKNAMES)]
    grown = replace(
        wanted, description=f"{wanted.description}\nIt also gives its {nickname} index."
    )
    before, after = opening(second, wanted), opening(second, grown)
    question = f"Look up the {nickname} index of {city}."
    yield "calls the tool whose description grew", Trial(before, after, question, is_right)

    # These zones are a day apart.
    then, now = (datetime.now(UTC) + timedelta(hours=hours) for hours in (-12, 12))
    before, after = (
        opening(system=f"{RULES}\nToday is {day:%A, %B %-d, %Y}.") for day in (then, now)
    )

    def names_today(reply: Message) -> bool:
        return f"{now:%A}" in reply.content or f"{now:%B %-d}" in reply.content

    yield "gives the new date", Trial(before, after, "What is today's date?", names_today)


def chat(number: int) -> list[Message]:
    noted = Message("assistant", "I will remember that.")
    return [m for n in range(3) for m in (Message("user", fact(3 * number + n, 1).text), noted)]


def run(engine: Engine, trial: Trial, history: list[Message], label: str) -> tuple[bool, bool]:
    """Whether the reply is right when told, and when cold."""

    def ask(request: Request, messages: list[Message], limit: int) -> Request:
        return replace(
            request,
            messages=[*request.messages, *messages],
            max_tokens=limit,
            sampling=Sampling(temperature=0),
            thinking=False,
            label=label,
        )

    for length in 1, 3, 5:
        engine.generate(ask(trial.before, history[:length], 0))
    request = ask(trial.after, [*history, Message("user", trial.question)], 48)
    told, cold = (engine.generate(replace(request, reuse=reuse)) for reuse in ("auto", "exact"))
    assert "was told" in told.finished.statistics.cache_reason
    return trial.is_right(told.message), trial.is_right(cold.message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    results: dict[str, list[tuple[bool, bool]]] = {}
    with tempfile.TemporaryDirectory() as state:
        own = ModelSettings(context=2048, threads=arguments.threads)
        settings = Settings(models=(), other_stores=False, state=Path(state), defaults=own)
        with Engine(arguments.model, settings=settings) as engine:
            for number in range(arguments.trials):
                for name, trial in trials(number):
                    outcome = run(engine, trial, chat(number), f"{name} {number}")
                    results.setdefault(name, []).append(outcome)
    print(f"{f'of {arguments.trials} trials, the model':40} told  cold")
    for name, outcomes in results.items():
        told, cold = map(sum, zip(*outcomes, strict=True))
        print(f"{name:40} {told:4} {cold:5}")


if __name__ == "__main__":
    main()
