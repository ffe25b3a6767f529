"""Find the fastest way to run a model on this device, and save it for the model's next load."""

from collections.abc import Callable
from functools import partial

from keepwarm.engine.hardware.libraries import accelerators, default_backends
from keepwarm.engine.supervisor import tuned
from keepwarm.engine.supervisor.search import Comparison, Search
from keepwarm.engine.tuning.choices import choose
from keepwarm.engine.tuning.conditions import check_conditions
from keepwarm.engine.tuning.trials import measure
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings


def tune(
    info: ModelInfo,
    settings: Settings,
    announce: Callable[[str], None],
    *,
    lossy_kv: bool,
    beside_server: bool,
) -> list[Comparison]:
    require_tunable(info)
    check_conditions(info, settings, beside_server)
    tuned.make_folder(settings.state)  # fail before the trials, not after them

    search = Search(partial(measure, info, settings), announce)
    backends = list(dict.fromkeys([*default_backends(), *accelerators()]))
    best = choose(search, settings.for_model(info.id), backends, lossy_kv)
    tuned.remember(settings.state, info, best)
    return search.comparisons


def forget(info: ModelInfo, settings: Settings) -> None:
    require_tunable(info)
    tuned.forget(settings.state, info)


def require_tunable(info: ModelInfo) -> None:
    if info.format == "pte":
        raise ModelError(f"{info.id} is a .pte file, whose export has fixed how it runs.")
