import os
import ssl
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from keepwarm import Engine, ModelSettings, Settings
from keepwarm.engine.supervisor import tuned
from tests.standins import standin
from tests.user import User

pytest_plugins = ["tests.quick"]

# Without bytecode, each of the many processes that the tests start compiles keepwarm anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Each `httpx.get` would read every certificate on the machine, which takes longer than its request.
ssl.create_default_context = cache(ssl.create_default_context)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("steady")), os.environ.get("PYTHONPATH")])
)

pytest.register_assert_rewrite(
    "tests.engine.worker.scheduler.checks",
    "tests.engine.supervisor.backends.checks",
    "tests.engine.sessions.logits",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def forget_the_device():
    """Its description is cached, and an earlier test may have given it a mock GPU."""
    tuned.device.cache_clear()


@pytest.fixture(params=["tiny-dense", "tiny-swa", "tiny-hybrid"])
def tiny(request):
    """One model for each kind of memory."""
    return standin(request.param)


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def start_engine(tmp_path):
    """Engines on one state folder. Starting one closes the one before."""
    started = []

    def start(*files, defaults=None, **choices):
        while started:
            started.pop().close()
        # On a machine with a GPU too, a test gets another backend only by asking for it.
        usual = {"backend": "cpu", "threads": 1, "context": 2048}
        own = ModelSettings(**usual | (defaults or {}))
        choices = {"state": tmp_path / "state", "models": [], "defaults": own} | choices
        started.append(Engine(*files, settings=Settings(**choices)))
        return started[-1]

    yield start
    while started:
        started.pop().close()
