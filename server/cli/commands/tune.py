"""`keepwarm tune`"""

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from keepwarm.server.cli import measuring
from keepwarm.server.cli.common import Commands, add_command, print_table
from keepwarm.server.config.load import Config

if TYPE_CHECKING:
    from keepwarm.engine.supervisor.search import Comparison


def register(commands: Commands) -> None:
    parser = add_command(commands, "tune", "find the fastest way to run a model on this device")
    parser.add_argument(
        "--lossy-kv", action="store_true", help="also try quantised KV caches, which change replies"
    )
    parser.add_argument("--forget", action="store_true", help="go back to the defaults")
    measuring.add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.engine.tuning.tune import forget, tune

    settings = config.engine
    info = measuring.find_model(arguments.model, settings)
    if arguments.forget:
        forget(info, settings)
        print(f"{info.id} runs with the defaults from its next load.")
        return
    comparisons = tune(
        info,
        settings,
        measuring.progress(),
        lossy_kv=arguments.lossy_kv,
        beside_server=measuring.server_is_running(settings),
    )
    print_table(("SETTING", "CHOICE", "PREFILL", "DECODE", ""), rows(comparisons))
    print("\nIn tokens a second. A default gives way only to a choice that wins every round.")
    restart = " Restart the server to apply it now." * measuring.server_is_running(settings)
    print(f"{info.id} runs as chosen from its next load.{restart}")


def rows(comparisons: "list[Comparison]") -> Iterator[list[str]]:
    for comparison in comparisons:
        for index, candidate in enumerate(comparison.candidates):
            rates = map(measuring.format_rate, candidate.speed) if candidate.speed else "--"
            marks = ", ".join(["fastest"] * candidate.fastest + ["chosen"] * candidate.chosen)
            remark = f"ruled out: {candidate.failure}" if candidate.failure else marks
            yield ["" if index else comparison.setting, candidate.label, *rates, remark]
