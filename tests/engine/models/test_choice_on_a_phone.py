from pathlib import PurePosixPath

import pytest

from keepwarm.engine.hardware import host
from keepwarm.engine.models.choice import choose
from keepwarm.engine.models.references import parse_reference


@pytest.mark.parametrize(("is_phone", "chosen"), [(False, "m-Q8_0"), (True, "m-Q4_0")])
def test_a_phone_takes_four_bits_though_eight_would_fit(monkeypatch, is_phone, chosen):
    monkeypatch.setattr(host, "is_android", lambda: is_phone)
    models = {PurePosixPath("m-Q8_0.gguf"): 800 << 20, PurePosixPath("m-Q4_0.gguf"): 400 << 20}
    assert choose(parse_reference("org/m"), models, 4 << 30).stem == chosen
