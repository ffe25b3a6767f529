"""The agents, and what each must be told. A new one is an entry in `AGENTS`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

OUTPUT = 4096  # tokens of a reply; an agent keeps that much of the context free
PATIENCE = 4 * 3600  # seconds; on a CPU, a first prompt outlasts the time that an agent waits
KEY_VARIABLE = "LAUNCH_API_KEY"  # Any user can read a command line, so the key is never on it.


@dataclass(frozen=True)
class Endpoint:
    address: str
    key: str
    model: str
    context: int
    scratch: Path  # a folder that lasts as long as the agent


@dataclass(frozen=True)
class Setup:
    variables: Mapping[str, str | None]  # None removes one
    flags: Sequence[str] = ()
    files: Mapping[Path, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Agent:
    install: str
    least_context: int  # for its own prompt, what it keeps free, and a few files
    setup: Callable[[Endpoint], Setup]


def claude(to: Endpoint) -> Setup:
    tiers = (f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("HAIKU", "SONNET", "OPUS", "FABLE"))
    clouds = (f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY"))
    variables = {
        "ANTHROPIC_BASE_URL": to.address,
        "ANTHROPIC_AUTH_TOKEN": to.key,
        **dict.fromkeys(["ANTHROPIC_API_KEY", *clouds]),
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # or its settings could name another server
        **dict.fromkeys(["ANTHROPIC_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL", *tiers], to.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(to.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(OUTPUT),
        **dict.fromkeys(["API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"], str(1000 * PATIENCE)),
    }
    # Auto mode has the model judge each command, in a long prompt of its own. Now the user does.
    settings = {"permissions": {"disableAutoMode": "disable"}}
    return Setup(variables, ["--settings", json.dumps(settings)])


def codex(to: Endpoint) -> Setup:
    settings = {
        "model": to.model,
        "model_context_window": to.context,
        "model_provider": "keepwarm",
        "model_providers.keepwarm.name": "keepwarm",
        "model_providers.keepwarm.base_url": f"{to.address}/v1",
        "model_providers.keepwarm.env_key": KEY_VARIABLE,
        "model_providers.keepwarm.stream_idle_timeout_ms": 1000 * PATIENCE,
        "web_search": "disabled",  # OpenAI's servers run that tool
    }
    flags = [f"--config={k}={json.dumps(v, ensure_ascii=False)}" for k, v in settings.items()]
    return Setup({KEY_VARIABLE: to.key}, flags)


def opencode(to: Endpoint) -> Setup:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{to.address}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {to.model: {"limit": {"context": to.context, "output": OUTPUT}}},
    }
    model = f"keepwarm/{to.model}"
    config = {"model": model, "small_model": model, "provider": {"keepwarm": provider}}
    return Setup({KEY_VARIABLE: to.key, "OPENCODE_CONFIG_CONTENT": json.dumps(config)})


def aider(to: Endpoint) -> Setup:
    model, file = f"openai/{to.model}", to.scratch / "metadata.json"
    limits = {"max_input_tokens": to.context - OUTPUT, "max_output_tokens": OUTPUT}
    settings = {
        **dict.fromkeys(["model", "weak-model", "editor-model"], model),
        "set-env": f"OPENAI_BASE_URL={to.address}/v1",  # This wins over a project's .env file.
        "model-metadata-file": file,
        "timeout": PATIENCE,
        "map-refresh": "files",  # Its map comes before the chat, and would follow each question.
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    metadata = {model: {**limits, "litellm_provider": "openai", "mode": "chat"}}
    # It sends its files in the order of a set, which would be another at each start.
    variables = {"AIDER_OPENAI_API_KEY": to.key, "PYTHONHASHSEED": "0"}
    return Setup(variables, flags, {file: json.dumps(metadata)})


AGENTS = {
    "claude": Agent("npm install -g @anthropic-ai/claude-code", 32768, claude),
    "codex": Agent("npm install -g @openai/codex", 24576, codex),
    "opencode": Agent("npm install -g opencode-ai", 16384, opencode),
    "aider": Agent("pipx install aider-install && aider-install", 8192, aider),
}
