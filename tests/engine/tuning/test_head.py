"""When tuning keeps an approximate head."""

import pytest

from keepwarm import ModelError, ModelSettings, Settings
from keepwarm.engine.models import head_file
from keepwarm.engine.models.describe import describe
from keepwarm.engine.supervisor.tuned import Choice, make_folder
from keepwarm.engine.tuning.head import tune_head
from keepwarm.engine.tuning.search import Search, Speed
from keepwarm.engine.tuning.trials import Trials
from tests.standins import standin


@pytest.mark.parametrize(
    ("case", "kept"),
    [
        ({}, True),
        ({"passes": False}, False),
        ({"passes": False, "wanted": True}, False),
        ({"gain": 1.02}, False),
        ({"gain": 1.02, "wanted": True}, True),
        ({"wanted": False}, False),
        ({"backend": "cuda"}, False),
        ({"max_disk": 20_000_000}, False),
    ],
    ids=str,
)
def test_a_head_is_kept_only_if_it_passes_and_pays(tmp_path, case, kept):
    own = ModelSettings(approximate_head=case.get("wanted"))
    settings = Settings(state=tmp_path, max_disk=case.get("max_disk"), defaults=own)
    trials = Trials(describe((standin("tiny-dense"),)), settings)
    make_folder(tmp_path)

    def build_head(_):
        if not case.get("passes", True):
            raise ModelError("Too few.")
        head_file.write(trials.head_path, head_file.Facts(512, 40, 0, 0), memoryview(b""))
        return "Enough."

    def measure(choice):
        return Speed(100, 10 * case.get("gain", 1.3) if choice.approximate_head else 10)

    trials.build_head = build_head
    search = Search(measure, lambda _: None)
    best, _ = tune_head(search, trials, Choice(backend=case.get("backend", "cpu")))
    assert bool(best.approximate_head) == trials.head_path.exists() == kept
