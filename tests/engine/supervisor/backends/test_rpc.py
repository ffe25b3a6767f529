"""Models on other machines, which here are `keepwarm rpc` on loopback."""

import re
import socket
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from keepwarm import (
    ContentDelta,
    InsufficientMemoryError,
    Message,
    ModelError,
    Request,
    WorkerError,
    gather,
)
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.footprint import memory_needed
from tests.engine.sessions.logits import TOLERANCE, distance, prose, user, with_logits
from tests.engine.supervisor.backends.checks import (
    ON_CPU,
    assert_like_the_cpu,
    check_a_chat,
    check_a_session_moves,
    request,
)
from tests.real_models import smollm2
from tests.serving import wait_until
from tests.standins import standin

ROOM = 160 << 20


class RpcServer:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.start()

    def start(self):
        options = ["--port", str(self.port), "--threads", "1", "--device", "CPU"]
        self.process = psutil.Popen(
            [sys.executable, "-m", "keepwarm", "rpc", *options], stdout=subprocess.DEVNULL
        )
        wait_until(lambda: self.process.net_connections())

    def serves(self):
        return any(link.status == "ESTABLISHED" for link in self.process.net_connections())

    def kill(self):
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def servers():
    yield (both := [RpcServer(), RpcServer()])
    for server in both:
        server.kill()


def on(servers):
    return {"backend": None, "rpc": [server.address for server in servers]}


def test_a_session_moves_between_two_servers_and_the_cpu(servers, start_engine, tiny):
    check_a_session_moves(start_engine, tiny, (on(servers), "rpc"), (ON_CPU, "cpu"))


def test_one_machine_prefills_and_another_decodes(servers, start_engine, tiny):
    own = on(servers[:1]) | {"backend": "cpu", "prefill_backend": "rpc"}
    check_a_chat(start_engine, tiny, own, "rpc+cpu")


def test_the_cpu_prefills_and_another_machine_decodes(servers, start_engine):
    own = on(servers[:1]) | {"prefill_backend": "cpu"}
    check_a_chat(start_engine, standin("tiny-hybrid"), own, "cpu+rpc")


@pytest.mark.parametrize("victim", [0, 1])
def test_a_chat_outlives_a_server(servers, start_engine, caplog, victim):
    engine = start_engine(standin("tiny-swa"), defaults=on(servers))
    history = [user(100, 1)]
    history += [engine.generate(request(history)).message, user(5, 2)]
    assert all(server.serves() for server in servers)

    servers[victim].kill()
    with pytest.raises(WorkerError):
        engine.generate(request(history))
    statistics = engine.generate(request(history)).finished.statistics
    assert (statistics.cache_source, statistics.cached_tokens > 100) == ("disk", True)
    assert engine.loaded()[0].backend == "cpu"
    assert f"answers at {servers[victim].address}" in caplog.text

    servers[victim].start()
    engine.unload("tiny-swa")
    assert engine.generate(request(history)).finished.statistics.cache_source == "disk"
    assert engine.loaded()[0].backend == "rpc"


def test_a_model_too_large_for_this_machine_needs_its_servers(servers, start_engine):
    model = standin("tiny-dense")
    too_little = memory_needed(describe((model,)), 2048, None, 4) - 1
    engine = start_engine(model, defaults=on(servers), max_memory=too_little)
    engine.generate(request([user(5, 1)]))
    engine.unload("tiny-dense")
    servers[0].kill()
    with pytest.raises(InsufficientMemoryError, match=servers[0].address):
        engine.generate(request([user(5, 1)]))


def test_the_rpc_backend_without_servers_is_refused(start_engine):
    with pytest.raises(ModelError, match="--rpc HOST:PORT"):
        start_engine(standin("tiny-dense"), defaults={"backend": "rpc"}).load("tiny-dense")


@pytest.mark.parametrize("count", [1, 2])
def test_the_layers_that_do_not_fit_stay_on_the_cpu(
    servers, start_engine, monkeypatch, capfd, count
):
    monkeypatch.setenv("LLAMA_VERBOSE", "1")
    model, asked = smollm2(), request([user(20, 1)])
    engine = start_engine(model, defaults=on(servers[:count]), max_gpu_memory=ROOM)
    reply = engine.generate(asked)
    assert engine.loaded()[0].backend == "rpc"
    *_, (offloaded, layers) = re.findall(r"offloaded (\d+)/(\d+) layers", capfd.readouterr().err)
    assert 0 < int(offloaded) < int(layers)
    assert_like_the_cpu(start_engine, model, [(asked, reply)], 0.2)


def test_a_device_attends_to_shared_cells_in_one_pass(servers, start_engine):
    """The last logits come from a step of all six, whose mask is filled in its own way."""
    model, opening = standin("tiny-dense"), Message("system", prose(400, 0))
    engine = start_engine(model, defaults=on(servers[:1]) | {"parallel": 6, "drafts": False})
    asked = [replace(request([opening, user(5, n)]), max_tokens=12) for n in range(6)]
    replies = list(map(gather, [engine.stream(each) for each in asked]))
    engine = start_engine(model, defaults=ON_CPU)
    for each, reply in zip(asked, replies, strict=True):
        said = [token.token for token in reply.logprobs]
        prompt = [*engine.tokenize(engine.render(each), add_special=True).ids, *said[:-1]]
        cold = engine.generate(with_logits(Request(prompt=prompt, max_tokens=1, cache=False)))
        assert distance(replace(reply, logprobs=reply.logprobs[-1:]), cold) < TOLERANCE


def test_a_prompt_is_computed_apart_from_a_long_reply(servers, start_engine, monkeypatch, capfd):
    monkeypatch.setenv("LLAMA_VERBOSE", "1")
    monkeypatch.setenv("LLAMA_BATCH_DEBUG", "1")
    own = on(servers[:1]) | {"context": 16384, "batch": 2048, "drafts": False}
    engine = start_engine(standin("tiny-dense"), defaults=own)
    newcomer = with_logits(Request(prompt=[7, 8, 9] * 500, max_tokens=1, cache=False))
    alone = engine.generate(newcomer)
    with engine.stream(Request(prompt=[5, 6] * 5000, max_tokens=4000, ignore_eos=True)) as long:
        next(event for event in long if isinstance(event, ContentDelta))
        capfd.readouterr()
        assert distance(engine.generate(newcomer), alone) < TOLERANCE
    sizes = r"added ubatch.*?n_tokens += (\d+).*?n_seqs_unq += (\d+)"
    found = re.findall(sizes, capfd.readouterr().err, re.DOTALL)
    assert sum(int(tokens) for tokens, _ in found) > 1500
    assert all(int(tokens) < 500 for tokens, sequences in found if sequences == "2")
