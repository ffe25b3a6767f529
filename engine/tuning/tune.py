"""Find the fastest way to run a model on this device, and save it for the model's next load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from keepwarm.engine.hardware.libraries import accelerators, default_backends
from keepwarm.engine.supervisor import tuned
from keepwarm.engine.tuning.choices import choose
from keepwarm.engine.tuning.conditions import check_conditions
from keepwarm.engine.tuning.head import tune_head
from keepwarm.engine.tuning.search import Comparison, Search
from keepwarm.engine.tuning.trials import Trials
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings


@dataclass(frozen=True)
class Outcome:
    comparisons: Sequence[Comparison]
    approximate_head: bool
    head_reason: str  # why it is on or off


def tune(
    info: ModelInfo,
    settings: Settings,
    announce: Callable[[str], None],
    *,
    lossy_kv: bool,
    beside_server: bool,
) -> Outcome:
    require_tunable(info)
    check_conditions(info, settings, beside_server)
    tuned.make_folder(settings.state)  # fail before the trials, not after them

    trials = Trials(info, settings)
    search = Search(trials.measure, announce)
    backends = list(dict.fromkeys([*default_backends(), *accelerators()]))
    best = choose(search, settings.for_model(info.id), backends, lossy_kv)
    tuned.remember(settings.state, info, best)  # in case the long step that follows is interrupted
    best, reason = tune_head(search, trials, best)
    tuned.remember(settings.state, info, best)
    return Outcome(search.comparisons, bool(best.approximate_head), reason)


def forget(info: ModelInfo, settings: Settings) -> None:
    require_tunable(info)
    Trials(info, settings).head_path.unlink(missing_ok=True)
    tuned.forget(settings.state, info)


def require_tunable(info: ModelInfo) -> None:
    if info.format == "pte":
        raise ModelError(f"{info.id} is a .pte file, whose export has fixed how it runs.")
