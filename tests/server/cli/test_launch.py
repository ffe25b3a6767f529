"""`keepwarm launch`, with a made-up program in the place of each agent."""

import json
import os
import signal
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import pytest

from keepwarm import ModelSettings, Settings
from keepwarm.engine.models.catalog import Catalog
from keepwarm.engine.supervisor import plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.server.cli.commands.launch.agents import AGENTS
from keepwarm.server.cli.commands.launch.context import context_for
from keepwarm.server.cli.common import CommandError
from tests.serving import wait_until
from tests.standins import standin
from tests.user import CHAT, User

AGENT = f"""#!{sys.executable}
import json, os, pathlib, signal, sys
paths = [word.partition("=")[2] for word in sys.argv if word.endswith(".json")]
files = [json.loads(pathlib.Path(path).read_text()) for path in paths]
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
seen = dict(words=sys.argv[1:], variables=dict(os.environ), files=files, pid=os.getpid())
print(json.dumps(seen), flush=True)
while "stay" in sys.argv:
    signal.pause()
sys.exit(7 if "fail" in sys.argv else 0)
"""


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    user.add_model("tiny-dense")
    (programs := tmp_path / "bin").mkdir()
    for name in AGENTS:
        (programs / name).write_text(AGENT)
        (programs / name).chmod(0o700)
    user.env["PATH"] = str(programs)
    return user


def told_claude(words, variables, files):
    assert json.loads(words[1])["permissions"]["disableAutoMode"] == "disable"
    assert "ANTHROPIC_API_KEY" not in variables
    assert variables["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == variables["ANTHROPIC_MODEL"]
    assert variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "4096"
    url, key = variables["ANTHROPIC_BASE_URL"] + "/v1", variables["ANTHROPIC_AUTH_TOKEN"]
    return url, key, variables["ANTHROPIC_MODEL"], int(variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"])


def told_codex(words, variables, files):
    lines = [word.removeprefix("--config=") for word in words if word.startswith("--config=")]
    config = tomllib.loads("\n".join(lines))
    provider = config["model_providers"][config["model_provider"]]
    key = variables[provider["env_key"]]
    return provider["base_url"], key, config["model"], config["model_context_window"]


def told_opencode(words, variables, files):
    config = json.loads(variables["OPENCODE_CONFIG_CONTENT"])
    name, model = config["model"].split("/")
    options, models = (config["provider"][name][part] for part in ("options", "models"))
    key = variables[options["apiKey"].removeprefix("{env:").removesuffix("}")]
    return options["baseURL"], key, model, models[model]["limit"]["context"]


def told_aider(words, variables, files):
    flags = dict(word.split("=", 1) for word in words if "=" in word)
    url, limits = flags["--set-env"].removeprefix("OPENAI_BASE_URL="), files[0][flags["--model"]]
    context = limits["max_input_tokens"] + limits["max_output_tokens"]
    return url, variables["AIDER_OPENAI_API_KEY"], flags["--model"].split("/")[1], context


def chat(url, key, model, _):
    body, headers = CHAT | {"model": model}, {"Authorization": f"Bearer {key}"}
    return httpx.post(
        f"{url}/chat/completions", json=body, headers=headers, trust_env=False, timeout=60
    )


def test_each_agent_is_told_all_that_it_needs_of_the_running_server(user):
    user.env |= {"KEEPWARM_API_KEY": "sesame", "ANTHROPIC_API_KEY": "x", "NO_PROXY": "example.org"}
    own = ["--model", "a b", "--", "--help"]
    with user.serving("--context", 36864) as server:
        for name in AGENTS:
            seen = json.loads(user.run("launch", name, "--model", "dense", "--", *own))
            words, variables = seen["words"], seen["variables"]
            told = globals()[f"told_{name}"](words[: -len(own)], variables, seen["files"])
            assert told == (f"{server.address.rstrip('/')}/v1", "sesame", "tiny-dense", 36864)
            assert chat(*told).is_success
            assert words[-len(own) :] == own
            assert "sesame" not in str(words)
            assert variables["no_proxy"] == variables["NO_PROXY"] == "example.org,127.0.0.1"
        assert server.poll() is None
    assert sorted(path.name for path in user.home.iterdir()) == [".local", "bin"]


def test_a_server_of_its_own_lasts_until_the_last_agent_has_ended(user):
    user.env["KEEPWARM_API_KEY"] = "sesame"
    launches = [user.start("launch", "opencode", "--", "stay") for _ in range(2)]
    try:
        agents = [
            json.loads(each.stdout.readline() or pytest.fail(each.stderr.read()))
            for each in launches
        ]
        told, also = (told_opencode(a["words"], a["variables"], a["files"]) for a in agents)
        assert told == also
        assert told[3] == 32768
        children = [child for each in launches for child in psutil.Process(each.pid).children()]
        (server,) = [child for child in children if "serve" in child.cmdline()]
        assert "sesame" not in str(server.cmdline())
        if server.ppid() != launches[0].pid:
            launches.reverse()
            agents.reverse()

        for pid in launches[0].pid, agents[0]["pid"]:  # as Ctrl-C does
            os.kill(pid, signal.SIGINT)
        assert launches[0].stdout.readline() == "interrupted\n"
        launches[0].terminate()
        assert launches[0].wait(60) == 128 + signal.SIGTERM
        assert chat(*told).is_success

        launches[1].kill()
        os.kill(agents[1]["pid"], signal.SIGKILL)
        wait_until(lambda: not (user.state / "address").exists())
        assert "POST /v1/chat/completions 200" in (user.state / "launch.log").read_text()
    finally:
        for launch in launches:
            launch.terminate()
            user.finish(launch)


def test_it_takes_a_file_and_the_servers_flags_and_ends_as_the_agent_does(user):
    flags = ["--model", standin("tiny-hybrid"), "--context", 9000, "--state", user.home / "other"]
    output, errors = user.finish(launch := user.start("launch", "aider", *flags, "--", "fail"))
    seen = json.loads(output)
    assert launch.returncode == 7, errors
    told = told_aider(seen["words"], seen["variables"], seen["files"])
    assert told[1:] == ((user.home / "other/key").read_text().strip(), "tiny-hybrid", 9000)
    wait_until(lambda: not (user.home / "other/address").exists())


def test_a_refusal_says_what_to_do(user):
    assert "claude" in user.refusal("launch", "nobody", status=2)
    with user.serving("--context", 8192):
        assert "start it with --context 65536" in user.refusal("launch", "claude")
    (user.home / "bin/codex").unlink()
    assert "npm install -g @openai/codex" in user.refusal("launch", "codex")


@pytest.fixture
def settings(tmp_path):
    return Settings(
        models=(), other_stores=False, state=tmp_path, defaults=ModelSettings(backend="cpu")
    )


@pytest.fixture
def info(settings):
    found = Catalog(settings, [Path(standin("tiny-dense"))]).model().info
    return replace(found, trained_context=262144)


def needed(info, settings, context):
    own = replace(settings.defaults, context=context)
    return plan.make_plan(info, replace(settings, defaults=own), Choice()).memory


def test_the_context_is_as_much_as_fits_of_twice_the_need(info, settings):
    for room, context in [(200_000, 65536), (50_000, 49152), (32768, 32768)]:
        capped = replace(settings, max_memory=needed(info, settings, room))
        assert context_for("claude", info, capped) == context
    assert context_for("claude", replace(info, trained_context=40960), settings) == 40960
    assert context_for("aider", info, settings) == 32768


def test_the_context_pushes_no_layer_off_a_gpu(info, settings, monkeypatch):
    monkeypatch.setattr(plan, "gpu_memory", lambda *_: 1 << 30)
    heavy = replace(info, kv_per_token=1 << 15)
    assert context_for("claude", heavy, settings) == 32768


def test_it_says_why_no_context_fits(info, settings):
    with pytest.raises(CommandError, match=r"32768 tokens, which does not fit.*--max-memory"):
        context_for("claude", info, replace(settings, max_memory=needed(info, settings, 30000)))
    with pytest.raises(CommandError, match="was made for 8192"):
        context_for("claude", replace(info, trained_context=8192), settings)
    with pytest.raises(CommandError, match="is set to 4096"):
        context_for("aider", info, replace(settings, defaults=ModelSettings(context=4096)))
