"""Tuning's last step: give a model an approximate output head, if one passes its check and pays."""

from dataclasses import replace
from operator import attrgetter

from keepwarm.engine.models import head_file
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.tuning.search import Search
from keepwarm.engine.tuning.trials import Trials
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.units import format_size

SHARE_OF_CAP = 0.1  # a larger head would push too many sessions out of the state folder


def tune_head(search: Search, trials: Trials, best: Choice) -> tuple[Choice, str]:
    """The choice, and why. With `approximate_head = true`, the head need not be faster."""
    info, cap = trials.info, trials.settings.max_disk
    wanted = trials.settings.for_model(info.id).approximate_head
    size = head_file.size_of(info.vocabulary, info.width)
    if wanted is False:
        return best, "It is switched off."
    if best.backend != "cpu":
        return best, "It is for the CPU only."
    if not wanted and cap is not None and size > SHARE_OF_CAP * cap:
        return best, f"Its {format_size(size)} would take too much of max_disk."

    finding = "It has passed its check before."
    if not head_file.read(trials.head_path):
        search.announce("output head: fitting and checking, which takes longest")
        try:
            finding = trials.build_head(best)
        except EngineError as error:
            return best, str(error)

    approximate = replace(best, approximate_head=True)
    candidates = {"exact": best, "approximate": approximate}
    if wanted or search.compare("output head", candidates, attrgetter("decode")) == approximate:
        return approximate, f"{finding} It takes {format_size(size)} in the state folder."
    trials.head_path.unlink(missing_ok=True)
    return best, f"{finding} But it was not clearly faster."
