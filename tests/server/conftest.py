import anthropic
import httpx
import pytest

from tests.real_models import minilm
from tests.server.common import CONTEXT, KEY, ORIGIN
from tests.serving import serve
from tests.standins import standin

STANDINS = (
    "parrot-chat",
    "parrot-tools",
    "parrot-two-tools",
    "tiny-dense",
    "tiny-hybrid",
    "tiny-infill",
)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    args = ["--threads", "1", "--context", str(CONTEXT)]
    state = tmp_path_factory.mktemp("state")
    with serve(*map(standin, STANDINS), minilm(), args=args, state=state) as running:
        yield running


@pytest.fixture(scope="session")
def strict_server(tmp_path_factory):
    """Wants a key, runs one request at a time, and takes two."""
    args = ["--threads", "1", "--context", str(CONTEXT), "--parallel", "1", "--max-queue", "2"]
    args += ["--api-key", KEY, "--allow-origin", ORIGIN, "--allow-host", "phone.example"]
    args += ["--max-disk", "20MB", "--truncate"]
    with serve(standin("tiny-dense"), args=args, state=tmp_path_factory.mktemp("state")) as running:
        yield running


@pytest.fixture
def client(server):
    return server.client.with_options(max_retries=0)


@pytest.fixture(scope="session")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="session")
def http(server):
    with server.as_owner() as client:
        yield client


@pytest.fixture(scope="session")
def stranger(server):
    """Another program on the machine, with the dummy key that clients send."""
    headers = {"Authorization": "Bearer unused"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def strict_http(strict_server):
    with httpx.Client(base_url=strict_server.url, headers={"x-api-key": KEY}, timeout=60) as client:
        yield client
