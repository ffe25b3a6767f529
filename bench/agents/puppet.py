"""The real `keepwarm` command, whose model says what the script says, whatever its weights.

    python -m bench.agents.puppet FOLDER serve ...

Every token is computed and stored as usual: only the choice of each is taken from the sampler. So
the agent's next request holds the very reply that was decoded, as it would with a real model.
FOLDER gets the requests, and what the worker does between them. It also sets the worker's clock.
"""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bench.agents.task import reply_to
from keepwarm import Message, Request
from keepwarm.engine.ipc.messages import Tokenize

REQUESTS, READ_AHEADS, BUSY, CLOCK = "requests.jsonl", "read-aheads", "busy", "clock"
ROOT = Path(__file__).parents[2]


def command(folder: Path) -> str:
    """For a `Server`. Its clock is in UTC, and shows what the agent's showed."""
    program = shlex.join(["env", "TZ=UTC", sys.executable, "-m", __name__, str(folder)])
    return f"{program} serve {{model}} --port {{port}} --state {{state}}"


def set_clock(folder: Path, now: float) -> None:
    (draft := folder / f"{CLOCK}.new").write_text(str(now - time.time()))
    draft.replace(folder / CLOCK)


def take_read_aheads(folder: Path) -> int:
    """Their tokens, since this was last asked."""
    (file := folder / READ_AHEADS).touch()
    tokens = sum(map(int, file.read_text().split()))
    file.unlink()
    return tokens


def append(path: Path, line: object) -> None:
    with path.open("a") as file:
        print(json.dumps(line), file=file)


class ScriptedSampler:
    def __init__(self, real: Any, tokens: Iterator[int]) -> None:
        self._tokens, self.text, self.logprob = tokens, real.text, real.logprob

    def sample(self, row: int) -> int:
        return next(self._tokens)

    def forced(self) -> list[int]:
        return []


def script_replies() -> None:
    from keepwarm.engine.worker.preprocessor import Preprocessor

    make_job = Preprocessor.job

    def job(self: Any, handle: Any, request: Request) -> Any:
        def render(*messages: Message) -> str:
            return str(self.render(replace(request, messages=[Message("user", "?"), *messages])))

        made, opening, whole = make_job(self, handle, request), render(), render(reply_to(request))
        written = whole.removeprefix(os.path.commonprefix([opening, whole]))  # noqa: RUF071
        tokens = self._runtime.tokenize(Tokenize(written)).ids
        sampler = ScriptedSampler(made.prompt.sampler, iter(tokens))
        made.prompt = replace(made.prompt, sampler=sampler)
        return made

    Preprocessor.job = job  # type: ignore[method-assign]


def watch_scheduler(folder: Path) -> None:
    from keepwarm.engine.worker.scheduler.loop import Scheduler
    from keepwarm.engine.worker.scheduler.steps import Steps

    take_turn, run_step = Scheduler.turn, Steps.run

    def turn(self: Any, wait: bool = False) -> bool:
        has_worked = take_turn(self, wait)
        if self._life.jobs or self._read_aheads:
            (folder / BUSY).touch()
        else:
            (folder / BUSY).unlink(missing_ok=True)
        return has_worked

    def run(self: Any, entries: Any, running: Any) -> Any:
        if tokens := sum(len(entry.tokens) for job, entry in entries.items() if not job.handle):
            append(folder / READ_AHEADS, tokens)
        return run_step(self, entries, running)

    Scheduler.turn, Steps.run = turn, run  # type: ignore[method-assign]
    Steps._launch = lambda self, entries: False  # type: ignore[method-assign]  # It samples in C++.


def follow_clock(folder: Path) -> None:
    real = time.time
    time.time = lambda: real() + float((folder / CLOCK).read_text())


def prepare_worker(folder: Path) -> None:
    script_replies()
    watch_scheduler(folder)
    follow_clock(folder)


def record_requests(folder: Path) -> None:
    from keepwarm.server.api.common.generation import Generation

    start_generation = Generation.start

    async def start(http: Any, requests: list[Request], *more: Any, **named: Any) -> Any:
        chat = asdict(requests[0])
        entry = {"time": time.time(), "path": http.url.path, "body": await http.json()}
        append(folder / REQUESTS, entry | {"messages": chat["messages"], "tools": chat["tools"]})
        return await start_generation(http, requests, *more, **named)

    Generation.start = start  # type: ignore[method-assign, assignment]


def main(folder: Path, words: list[str]) -> int:
    from keepwarm.engine.supervisor import process
    from keepwarm.server import cli

    python, *_, module = process.COMMAND
    code = (
        f"import pathlib, runpy, sys; sys.path.append({str(ROOT)!r}); "
        f"from bench.agents import puppet; puppet.prepare_worker(pathlib.Path({str(folder)!r})); "
        f"runpy.run_module({module!r}, run_name='__main__')"
    )
    process.COMMAND[:] = [python, "-P", "-c", code, module]
    follow_clock(folder)
    record_requests(folder)
    return cli.main(words)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
