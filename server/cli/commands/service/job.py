"""Turn the words after `keepwarm service install` into the job that the service runs."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path

from keepwarm.engine.models.catalog import Catalog, check_files, is_path
from keepwarm.server.cli.commands import serve
from keepwarm.server.cli.commands.service.manager import Job
from keepwarm.server.cli.common import Parser, require_model_folders
from keepwarm.server.cli.naming import find_or_pull
from keepwarm.server.config import options
from keepwarm.server.config.load import load_config

# A service has none of the shell's variables, so those that the server depends on are copied.
KEPT = (
    "KEEPWARM_.*",
    "XDG_(CACHE|CONFIG|DATA|STATE)_HOME|HF_.*|LLAMA_(CACHE|VERBOSE)|OLLAMA_MODELS",  # the files
    "(LD|ADSP)_LIBRARY_PATH|(GGML|VK|CUDA|OCL|HIP|HSA|ROCR|MESA|RADV|TU)_.*",  # the drivers
    "(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)|AWS_.*",  # the network
)
PATH_SETTINGS = ("config", *(name for name, option in options.ALL.items() if option.kind is Path))


def plan(words: Sequence[str]) -> Job:
    """A mistake is refused here, since in a service it would show only in the log."""
    words = words or ["--starter"]
    parser = Parser(prog="keepwarm")
    serve.register(parser.add_subparsers())
    flags = parser.parse_words(["serve", *words])
    config = load_config(vars(flags))
    files = [Path(model) for model in flags.words if is_path(model)]
    check_files(files)
    if not flags.starter:  # which makes the folder
        require_model_folders(config.engine)
    for name in filterfalse(is_path, flags.words):  # a service cannot ask
        find_or_pull(Catalog(config.engine, files), name, config.engine, flags.yes)
    # An empty value counts: CUDA_VISIBLE_DEVICES= hides every GPU.
    environment = {name: os.environ[name] for name in sorted(os.environ) if is_kept(name)}
    needs_this_folder = has_relative_path(flags, [*words, *environment.values()])
    return Job(
        # -P keeps the folder's own modules from being imported.
        command=[sys.executable, "-P", "-m", "keepwarm", "serve", *words],
        folder=Path.cwd() if needs_this_folder else Path.home(),
        environment=environment,
    )


def is_kept(name: str) -> bool:
    can_be_exported = name.isascii() and name.isidentifier()
    return can_be_exported and any(re.fullmatch(pattern, name) for pattern in KEPT)


def has_relative_path(flags: Namespace, words: Sequence[str]) -> bool:
    """A setting that is a path may name what does not exist yet. Any other word must exist."""
    values = (word.partition("=")[2] if word.startswith("--") else word for word in words)
    paths = [value for value in values if os.path.lexists(value)]
    for name in PATH_SETTINGS:
        given = getattr(flags, name, None) or os.environ.get(f"KEEPWARM_{name.upper()}") or []
        paths += [given] if isinstance(given, str) else given
    return any(not path.startswith(("/", "~")) for path in paths)
