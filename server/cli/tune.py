"""`keepwarm tune`"""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from keepwarm.server.cli import measuring
from keepwarm.server.cli.common import CommandError, Commands, add_command, print_table
from keepwarm.server.config.load import Config

if TYPE_CHECKING:
    from keepwarm.engine.tuning.search import Contest, Entrant


def register(commands: Commands) -> None:
    parser = add_command(commands, "tune", "find the fastest way to run a model on this device")
    parser.add_argument(
        "--lossy-kv", action="store_true", help="also try quantised KV caches, which change replies"
    )
    parser.add_argument("--forget", action="store_true", help="go back to the defaults")
    measuring.add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.engine.hardware.libraries import accelerators
    from keepwarm.engine.supervisor import tuned
    from keepwarm.engine.supervisor.backend_selection import default_backends
    from keepwarm.engine.tuning.choices import tune
    from keepwarm.engine.tuning.head import tune_head
    from keepwarm.engine.tuning.search import Search
    from keepwarm.engine.tuning.trials import Trials

    settings = config.engine
    info = measuring.find_model(arguments.model, settings)
    if info.format == "pte":
        raise CommandError(f"{info.id} is a .pte file, whose export has fixed how it runs.")
    trials = Trials(info, settings)
    if arguments.forget:
        trials.head_path.unlink(missing_ok=True)
        tuned.forget(settings.state, info)
        print(f"{info.id} runs with the defaults from its next load.")
        return
    measuring.check_conditions(info, settings)
    tuned.make_folder(settings.state)  # if this fails, it had better be now

    search = Search(trials.measure, measuring.progress())
    backends = list(dict.fromkeys([*default_backends(), *accelerators()]))
    best = tune(search, settings.for_model(info.id), backends, arguments.lossy_kv)
    tuned.remember(settings.state, info, best)  # in case the long step that follows is interrupted
    best, account = tune_head(search, trials, best)
    tuned.remember(settings.state, info, best)

    print_table(("SETTING", "CHOICE", "PREFILL", "DECODE", ""), rows(search.contests))
    print("\nIn tokens a second. A default gives way only to a choice that wins every round.")
    print(f"The approximate output head is {'on' if best.approximate_head else 'off'}. {account}")
    restart = " Restart the server to apply it now." * measuring.server_is_running(settings)
    print(f"{info.id} runs as chosen from its next load.{restart}")


def rows(contests: Sequence["Contest"]) -> Iterator[list[str]]:
    for contest in contests:
        for index, entrant in enumerate(contest.entrants):
            rates = map(measuring.format_rate, entrant.speed) if entrant.speed else "--"
            yield ["" if index else contest.setting, entrant.label, *rates, verdict(entrant)]


def verdict(entrant: "Entrant") -> str:
    if entrant.failure:
        return f"ruled out: {entrant.failure}"
    return ", ".join(["fastest"] * entrant.fastest + ["chosen"] * entrant.chosen)
