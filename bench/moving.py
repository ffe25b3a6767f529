"""Scenarios in which the beginning of the prompt moves. Run keepwarm with `--reuse loose`."""

import math
import random
import statistics
from collections.abc import Callable

from bench.facts import fact
from bench.scenarios import Figures, Scenario, restart
from bench.server import Message, Reply, Server, prose, say

TURNS, WINDOW = 24, 10  # exchanges
QUALITY_TURNS, QUALITY_WINDOW = 50, 5
RULES = f"You are a careful assistant. Your notes: {prose(150, 0)}"

Prompt = Callable[[int, list[Message]], list[Message]]  # from the turn and the whole history


def time_at(turn: int) -> str:
    hours, minutes = divmod(9 * 60 + 13 * turn, 60)
    return f"{hours}:{minutes:02}"


def sliding(_: int, history: list[Message]) -> list[Message]:
    return [say("system", RULES), *history[-2 * WINDOW - 1 :]]


def clock(turn: int, history: list[Message]) -> list[Message]:
    return [say("system", f"The time is {time_at(turn)}.\n{RULES}"), *history]


def passages(turn: int, history: list[Message]) -> list[Message]:
    texts = random.Random(turn).sample([prose(120, seed) for seed in range(8)], 8)
    return [say("system", RULES), say("user", "\n\n".join([*texts, history[-1]["content"]]))]


def redrawn(turn: int, history: list[Message]) -> list[Message]:
    block = [say("user", f"The map: {prose(200 + turn, turn)}"), say("assistant", "Ok.")]
    return [say("system", RULES), *block, *history]


def share_cached(prompt: Prompt, turns: int) -> Scenario:
    """Over the turns after the window has filled. The last comes after a kill."""

    def run(server: Server) -> Figures:
        history: list[Message] = []
        replies = []
        for turn in range(turns):
            if turn == turns - 1:
                restart(server)
            history.append(say("user", prose(40, 100 + turn)))
            replies.append(reply := server.chat(prompt(turn, history), 16))
            history.append(say("assistant", reply.text))
        *later, last = replies[min(WINDOW + 1, turns // 2) :]
        share = sum(reply.cached for reply in later) / sum(reply.prompt for reply in later)
        return {
            f"{prompt.__name__}, cached, %": 100 * share,
            f"{prompt.__name__}, cached after a kill, %": 100 * last.cached / last.prompt,
        }

    return run


def divergence(cold: Reply, warm: Reply) -> float:
    """The mean KL divergence over the likeliest 20 tokens, for as long as the replies agree."""
    found = []
    for ours, theirs in zip(cold.logprobs, warm.logprobs, strict=False):
        other = {each["token"]: each["logprob"] for each in theirs["top_logprobs"]}
        floor = min(other.values())
        pairs = [(t["logprob"], other.get(t["token"], floor)) for t in ours["top_logprobs"]]
        totals = [math.log(sum(map(math.exp, side))) for side in zip(*pairs, strict=True)]
        found.append(
            sum(math.exp(p - totals[0]) * (p - totals[0] - q + totals[1]) for p, q in pairs)
        )
        if ours["token"] != theirs["token"]:
            break
    return statistics.mean(found or [0])


def quality(asks_time: bool) -> Scenario:
    """Each turn of a sliding chat asks for a fact from three turns ago, or for the time."""

    def run(server: Server) -> Figures:
        history: list[Message] = []
        asked = []
        for turn in range(QUALITY_WINDOW + QUALITY_TURNS):
            old, rules = fact(max(0, turn - 3)), "You are a helpful assistant."
            question, answer = old.question, old.city
            if asks_time:
                question, answer = "What time is it now?", time_at(turn)
                rules += f"\nThe current time is {answer}."
            history.append(say("user", f"{fact(turn).text} {question}"))
            asked.append(([say("system", rules), *history[-2 * QUALITY_WINDOW - 1 :]], answer))
            history.append(say("assistant", f"It is {answer}."))
        fields = {"logprobs": True, "top_logprobs": 20}
        warm = [server.chat(prompt, 16, **fields) for prompt, _ in asked][QUALITY_WINDOW:]
        asked = asked[QUALITY_WINDOW:]
        cold = [server.chat(prompt, 16, cache_prompt=False, **fields) for prompt, _ in asked]

        def recall(replies: list[Reply]) -> float:
            pairs = zip(asked, replies, strict=True)
            return 100 * statistics.mean(answer in reply.text for (_, answer), reply in pairs)

        name = "the time" if asks_time else "a fact"
        return {
            f"{name}, recalled, %": recall(warm),
            f"{name}, recalled when cold, %": recall(cold),
            f"{name}, KL divergence x 1000": 1000 * statistics.mean(map(divergence, cold, warm)),
            f"{name}, cached, %": 100 * sum(r.cached for r in warm) / sum(r.prompt for r in warm),
        }

    return run


MOVING: dict[str, Scenario] = {
    **{prompt.__name__: share_cached(prompt, TURNS) for prompt in (sliding, clock)},
    **{prompt.__name__: share_cached(prompt, TURNS // 2) for prompt in (passages, redrawn)},
    "recall_facts": quality(asks_time=False),
    "recall_time": quality(asks_time=True),
}
