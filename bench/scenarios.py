"""What a race measures. Each scenario gets a fresh server and no stored session."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import xxhash

from bench.server import Message, Server, prose, say

Figures = dict[str, float]  # names that end in "/s" or "%" are better high, all others better low
Scenario = Callable[[Server], Figures]

STORY = " Write a long story about these things."
LONG_PROMPT, REPLY_PROMPT, REPLY = 24_000, 2000, 96  # tokens
CROWD, CROWD_REPLY = 32, 128  # clients, and tokens
SAMPLED = {"temperature": 0.7, "top_k": 40}
QUESTIONS = {
    "prose": "Explain in detail how tides work.",
    "code": "Write a Python class for a binary search tree, with insert and search.",
}
PASSAGE = """\
def parse_duration(text):
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    number, unit = text[:-1], text[-1]
    if unit not in units:
        raise ValueError(f"unknown unit in {text!r}")
    return float(number) * units[unit]


def format_duration(seconds):
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds / size:.1f}{unit}"
    return f"{seconds:.1f}s"
"""


def warm(server: Server) -> None:
    server.chat([say("user", "Hello.")], 4)


def warm_for(server: Server, tokens: int) -> None:
    """Run the kernels of a long prompt and its reply once, and leave next to no KV behind."""
    ask = [say("user", prose(min(tokens // 4, 600), 1) + STORY)]
    server.chat(ask, 16, cache_prompt=False, seed=1, **SAMPLED)
    warm(server)  # a first save; llama-server moves the long one out of its KV cache now
    time.sleep(1)


def story_prompt(server: Server, tokens: int, seed: int) -> list[Message]:
    markup = server.chat([say("user", prose(1, seed) + STORY)], 1, cache_prompt=False).prompt
    return [say("user", prose(tokens - markup + 1, seed) + STORY)]


def restart(server: Server) -> None:
    """Killed a second after a reply, and back with its model loaded."""
    time.sleep(1)
    server.kill()
    server.start()
    server.http.post("/v1/completions", json={"prompt": "1 2", "max_tokens": 2}).raise_for_status()


def short(server: Server) -> Figures:
    """Decode after a short prompt, the memory that takes, and four clients at once."""
    warm(server)
    asks = [[say("user", prose(10, seed) + STORY)] for seed in range(7)]
    replies = [server.chat(ask, 96, seed=1, **SAMPLED) for ask in asks[:3]]
    memory = sum(process.memory_full_info().pss for process in server.processes())
    began = time.perf_counter()
    with ThreadPoolExecutor(4) as clients:
        crowd = list(clients.map(lambda ask: server.chat(ask, 96, seed=1, **SAMPLED), asks[3:]))
    return {
        "decode, tokens/s": statistics.median(reply.rate for reply in replies),
        "four clients, tokens/s": sum(r.generated for r in crowd) / (time.perf_counter() - began),
        "memory, MB": memory / 1e6,
    }


def single(server: Server) -> Figures:
    """One client on a fast device: replies of 128 tokens, to short prompts and to 2,000."""
    warm_for(server, 2400)
    asks = ([say("user", prose(10, seed) + STORY)] for seed in range(5))
    replies = [server.chat(ask, CROWD_REPLY, seed=1, **SAMPLED) for ask in asks]
    asks = ([say("user", prose(2000, seed) + STORY)] for seed in range(5, 10))
    longer = [server.chat(ask, CROWD_REPLY, seed=1, **SAMPLED) for ask in asks]
    return {
        "decode, tokens/s": statistics.median(reply.rate for reply in replies),
        "prefill 2k, tokens/s": statistics.median((p.prompt - p.cached) / p.first for p in longer),
        "decode at 2k, tokens/s": statistics.median(reply.rate for reply in longer),
    }


def crowd_rate(server: Server, opening: list[Message], words: int, first_seed: int) -> float:
    seeds = range(first_seed, first_seed + CROWD)
    asks = [[*opening, say("user", prose(words, seed) + STORY)] for seed in seeds]
    began = time.perf_counter()
    with ThreadPoolExecutor(CROWD) as clients:
        replies = clients.map(lambda ask: server.chat(ask, CROWD_REPLY, **SAMPLED), asks)
        return sum(reply.generated for reply in replies) / (time.perf_counter() - began)


def crowd(server: Server) -> Figures:
    """32 clients at once, with short prompts and then with longer ones."""
    warm_for(server, 2400)
    crowd_rate(server, [], 10, 100)
    return {
        "32 clients, tokens/s": crowd_rate(server, [], 10, 200),
        "32 clients with 700 tokens each, tokens/s": crowd_rate(server, [], 680, 300),
    }


def one_opening(server: Server) -> Figures:
    """32 clients under one long system prompt, first new to the server and then known."""
    warm_for(server, 2400)
    crowd_rate(server, [], 10, 100)
    figures = {}
    with suppress(httpx.HTTPError):  # a server that copies it for each has no room
        for name, first_seed in ("new", 300), ("known", 400):
            measure = f"32 clients, a {name} 4,000-token system prompt, tokens/s"
            figures[measure] = crowd_rate(server, [say("system", prose(4000, 1))], 10, first_seed)
    return figures


def turn(server: Server) -> Figures:
    """A cold prompt of about 270 tokens, and the reply to it."""
    warm(server)
    reply = server.chat([say("user", prose(250, 9) + STORY)], 48, seed=1, **SAMPLED)
    return {
        "prefill, tokens/s": (reply.prompt - reply.cached) / reply.first,
        "decode, tokens/s": reply.rate,
    }


def neighbour(server: Server) -> Figures:
    """A turn while another program keeps one core busy, and its share of the speed without."""
    warm(server)
    asks = ([say("user", prose(120, seed) + STORY)] for seed in range(2))
    alone = server.chat(next(asks), 96, seed=1, **SAMPLED)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = server.chat(next(asks), 96, seed=1, **SAMPLED)
        finally:
            busy.kill()
    return {
        "decode beside a busy core, tokens/s": beside.rate,
        "decode kept, %": 100 * beside.rate / alone.rate,
        "prefill kept, %": 100 * alone.first / beside.first,
    }


def deep(server: Server) -> Figures:
    """A cold prompt of 2,000 tokens, and the reply to it."""
    warm(server)
    reply = server.chat([say("user", prose(2000, 9) + STORY)], 96, seed=1, **SAMPLED)
    if reply.last == reply.first:  # a real model may say nothing to this nonsense
        return {}
    return {
        "prefill 2k, tokens/s": (reply.prompt - reply.cached) / reply.first,
        "decode at 2k, tokens/s": reply.rate,
    }


def copy(server: Server) -> Figures:
    """A reply that mostly repeats its prompt. It means something only on a real model."""
    warm(server)
    ask = f"Repeat this code exactly, with `text` renamed to `value`:\n\n```python\n{PASSAGE}```"
    return {"copying, tokens/s": server.chat([say("user", ask)], 128).rate}


def answers(server: Server) -> Figures:
    """Greedy prose and code, for a draft model. It means something only on a real model."""
    warm(server)
    figures = {}
    for kind, ask in QUESTIONS.items():
        reply = server.chat([say("user", ask)], 160)
        figures[f"{kind}, tokens/s"] = reply.rate
        figures[f"{kind}, drafted"], figures[f"{kind}, accepted"] = reply.drafted, reply.accepted
    return figures


def greedy(server: Server) -> Figures:
    """A number that stands for the greedy text of three prompts: equal numbers, equal text."""
    asks = ["What is the capital of France?", "Explain how tides work.", "Write a haiku on rain."]
    text = "\n".join(server.chat([say("user", ask)], 64).text for ask in asks)
    return {"greedy text, digest": xxhash.xxh32_intdigest(text.encode()) % 10**6}


def stored_chat(server: Server) -> list[Message]:
    history = [say("system", prose(600, 0))]
    server.talk(history, turns=3, words=100)
    return [*history, say("user", "And what comes next?")]


def resume(server: Server) -> Figures:
    """The next turn of a 1,000-token chat, after SIGKILL."""
    history = stored_chat(server)
    restart(server)
    return {"1,000-token chat after a kill, ms": 1000 * server.chat(history, 4).first}


def cold_start(server: Server) -> Figures:
    """From starting the process to the first token of that same turn, and of a new chat."""

    def milliseconds(messages: list[Message]) -> float:
        time.sleep(1)
        server.kill()
        began = time.perf_counter()
        server.start()
        ready = time.perf_counter() - began
        return 1000 * (ready + server.chat(messages, 4).first)

    return {
        "process start to first token, ms": milliseconds(stored_chat(server)),
        'the same for "Hi", ms': milliseconds([say("user", "Hi")]),
    }


def repeat(server: Server) -> Figures:
    """The very same prompt after SIGKILL, at about 171 and 4,000 tokens."""
    markup = server.chat([say("user", prose(1, 0))], 1).prompt
    prompts = {size: [say("user", prose(size - markup + 1, size))] for size in (171, 4000)}
    for prompt in prompts.values():
        server.chat(prompt, 2)
    restart(server)
    return {f"same {n} tokens, ms": 1000 * server.chat(p, 2).first for n, p in prompts.items()}


def long_chat(server: Server, tokens: int) -> Figures:
    """A cold long prompt, and that chat's next turn after SIGKILL, with the model loaded again."""
    history = story_prompt(server, tokens, 11)
    warm_for(server, tokens)
    cold = server.chat(history, 8)
    restart(server)
    resumed = server.chat([*history, say("assistant", cold.text), say("user", "And then?")], 8)
    return {
        f"cold {tokens:,} tokens, first token, ms": 1000 * cold.first,
        f"cold {tokens:,} tokens, last event, ms": 1000 * cold.end,
        f"{tokens:,}-token chat after a kill, ms": 1000 * resumed.first,
        f"{tokens:,}-token chat after a kill, tokens prefilled": resumed.prompt - resumed.cached,
    }


def last_event(server: Server, tokens: int) -> Figures:
    """The same 96-token reply, unsaved and then saved, from its first token to the last event."""

    def seconds(ask: list[Message], save: bool) -> float | None:
        reply = server.chat(ask, REPLY, cache_prompt=save, seed=1, **SAMPLED)
        return reply.end - reply.first if reply.generated == REPLY else None

    warm_for(server, tokens)
    # A real model may stop early, and banning its end token would change how keepwarm samples.
    for seed in range(12, 32):
        ask = story_prompt(server, tokens, seed)
        # An unsaved request leaves no KV behind, so in this order both find the same cache.
        if (unsaved := seconds(ask, save=False)) and (saved := seconds(ask, save=True)):
            name = f"{REPLY} tokens after {tokens:,}"
            return {
                f"{name}, to the last event, tokens/s": (REPLY - 1) / saved,
                f"{name}, unsaved, tokens/s": (REPLY - 1) / unsaved,
                f"{name}, time as % of unsaved": 100 * saved / unsaved,
            }
    raise RuntimeError(f"The model ended every reply before {REPLY} tokens.")


def wear(server: Server) -> Figures:
    """What goes to storage over twenty turns."""

    def written() -> int:
        return sum(process.io_counters().write_bytes for process in server.processes())

    warm(server)
    before = written()
    last = server.talk([], turns=20, words=60)
    time.sleep(1)
    return {
        "written in twenty turns, MB": (written() - before) / 1e6,
        "their tokens": last.prompt + last.generated,
    }


def hang_up(server: Server) -> Figures:
    """Processor time spent on a long prompt after its client has gone."""

    def spent() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in server.processes())

    warm(server)
    with suppress(httpx.TimeoutException):
        body = server.body([say("user", prose(3000, 7))], 8)
        server.http.post("/v1/chat/completions", json=body, timeout=2)
    samples = [spent()]
    while len(samples) < 2 or samples[-1] - samples[-2] > 0.05:
        time.sleep(0.5)
        samples.append(spent())
    return {"processor time after a hang-up, ms": 1000 * (samples[-1] - samples[0])}


def scenarios(
    long_prompt: int = LONG_PROMPT, reply_prompt: int = REPLY_PROMPT
) -> dict[str, Scenario]:
    speed = short, single, crowd, one_opening, turn, neighbour, deep, copy, answers, greedy
    fixed = (*speed, resume, cold_start, repeat, wear, hang_up)
    return {
        **{scenario.__name__: scenario for scenario in fixed},
        "long_chat": partial(long_chat, tokens=long_prompt),
        "last_event": partial(last_event, tokens=reply_prompt),
    }
