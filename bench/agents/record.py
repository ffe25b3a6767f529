"""A real agent does the task under `keepwarm launch`, and its requests are kept."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.agents import puppet, task
from bench.agents.task import BUILD, FIX, NEW_TASK, NEXT_DAY, PLAN, SECOND
from bench.server import Server

LAUNCH = [sys.executable, "-m", "keepwarm", "launch"]
HOUR = 3600
# An agent is moved to the next day by its time zone. These are 24 hours apart.
ZONES = {"Etc/GMT+12": -12 * HOUR, "Etc/GMT-12": 12 * HOUR}
FIRST_DAY, SECOND_DAY = ZONES
# The agents are to reach the server on loopback, and nothing else.
OFFLINE = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "npm_config_offline": "true",
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "AIDER_SHOW_RELEASE_NOTES": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
CODEX_OFFLINE = """\
check_for_update_on_startup = false
analytics.enabled = false
features = { apps = false, plugins = false, remote_plugin = false, daemon_updates = false }
"""


class Run(NamedTuple):
    question: str
    flags: list[str]
    zone: str = FIRST_DAY


def runs(new: list[str], go_on: list[str], plan: list[str]) -> list[Run]:
    return [
        *(Run(FIX, new), Run(SECOND, go_on), Run(PLAN, plan), Run(BUILD, go_on)),
        *(Run(NEXT_DAY, go_on, SECOND_DAY), Run(NEW_TASK, new, SECOND_DAY)),
    ]


CLAUDE = ["--allowedTools=Bash(python3 *),Edit", "--print"]
CODEX = ["exec", "--sandbox=workspace-write"]
AIDER = ["--yes-always", "--no-pretty", "shop.py", *(f"--read={path}" for path in task.NOTES)]
RUNS = {
    "claude": runs(
        CLAUDE,
        [*CLAUDE, "--continue", "--permission-mode=manual"],
        [*CLAUDE, "--continue", "--permission-mode=plan"],
    ),
    # Only its terminal has a plan mode.
    "codex": runs(
        CODEX, [*CODEX, "resume", "--last"], ["exec", "--sandbox=read-only", "resume", "--last"]
    ),
    "opencode": runs(
        ["run"], ["run", "--continue", "--agent=build"], ["run", "--continue", "--agent=plan"]
    ),
    "aider": runs(
        [*AIDER, "--message"],
        [*AIDER, "--restore-chat-history", "--message"],
        [*AIDER, "--restore-chat-history", "--chat-mode=ask", "--message"],
    ),
}


def record(agent: str, model: Path, flags: str, recording: Path) -> None:
    # Codex will not have its home in the system's temporary folder.
    with tempfile.TemporaryDirectory(dir=recording.parent) as name:
        scratch = Path(name).absolute()
        environment, project = make_home(scratch / "home"), scratch / "shop"
        make_project(project, environment)
        puppet.set_clock(scratch, time.time())
        server = Server(f"{puppet.command(scratch)} {flags}", model, scratch)
        try:
            server.start()
            for run in RUNS[agent]:
                puppet.set_clock(scratch, time.time() + ZONES[run.zone])
                launch = [*LAUNCH, agent, f"--state={server.state}"]
                command = [*launch, "--", *run.flags, run.question]
                ask(command, run.question, project, environment | {"TZ": run.zone})
        finally:
            server.kill()
            if (requests := scratch / puppet.REQUESTS).exists():
                requests.replace(recording)
        check(recording, project)


def make_home(home: Path) -> dict[str, str]:
    """Gives the agent's environment, which has none of the user's settings and keys."""
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").write_text(CODEX_OFFLINE)
    (home / ".gitconfig").write_text("[user]\nname = bench\nemail = bench@example.org\n")
    return {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", **OFFLINE}


def make_project(project: Path, environment: dict[str, str]) -> None:
    task.write_project(project)
    for words in ["init"], ["add", "."], ["commit", "--message=Begin"]:
        command = ["git", *words]
        subprocess.run(command, cwd=project, env=environment, check=True, capture_output=True)


def ask(command: list[str], question: str, project: Path, variables: dict[str, str]) -> None:
    print(question, flush=True)
    ended = subprocess.run(
        command,
        cwd=project,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if ended.returncode or task.SCRIPT[question][-1].text.splitlines()[0] not in ended.stdout:
        raise SystemExit(f"{ended.stdout[-3000:]}\nThe agent did not come to its answer.")


def check(recording: Path, project: Path) -> None:
    entries = map(json.loads, recording.read_text().splitlines())
    told = "".join({message["content"] for entry in entries for message in entry["messages"]})
    if unread := [path for path in task.NOTES if task.heading(path) not in told]:
        raise SystemExit(f"The model never got {', '.join(unread)}.")
    if task.RIGHT not in (project / "shop.py").read_text():
        raise SystemExit("The agent did not mend shop.py.")
