"""`keepwarm bench`"""

import json
import logging
from argparse import Namespace
from dataclasses import asdict

from keepwarm.server.cli import measuring
from keepwarm.server.cli.common import CommandError, Commands, add_command, print_table
from keepwarm.server.config.load import Config

FEWEST_TOKENS = 16


def register(commands: Commands) -> None:
    parser = add_command(commands, "bench", "measure a model's prefill, decode and resume")
    parser.add_argument("--tokens", type=int, default=512, metavar="N", help="length of the prompt")
    parser.add_argument("--json", action="store_true", help="print JSON")
    measuring.add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.engine.tuning.benchmark import benchmark

    if arguments.tokens < FEWEST_TOKENS:
        raise CommandError(f"--tokens must be at least {FEWEST_TOKENS}.")
    info = measuring.find_model(arguments.model, config.engine)
    logging.getLogger("keepwarm.engine").setLevel(logging.CRITICAL)  # it loads again and again
    beside_server = measuring.server_is_running(config.engine)
    figures = benchmark(
        info, config.engine, arguments.tokens, measuring.progress(), beside_server=beside_server
    )
    if arguments.json:
        print(json.dumps(asdict(figures), indent=2))
        return
    row = [
        *(figures.model, figures.backend, figures.prompt_tokens),
        f"{measuring.format_rate(figures.prefill_tokens_per_second)} tokens/s",
        f"{measuring.format_rate(figures.decode_tokens_per_second)} tokens/s",
        f"{figures.resume_seconds * 1000:.0f} ms",
        f"{figures.restart_seconds * 1000:.0f} ms",
    ]
    print_table(("MODEL", "BACKEND", "TOKENS", "PREFILL", "DECODE", "RESUME", "RESTART"), [row])
