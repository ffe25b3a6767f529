"""Loading, unloading and crashing of workers."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from keepwarm import (
    BusyError,
    ContentDelta,
    InsufficientMemoryError,
    InvalidRequestError,
    ModelError,
    Request,
    WorkerError,
    gather,
)
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.footprint import memory_needed
from tests.engine.models.files import write_gguf
from tests.serving import wait_until
from tests.standins import standin


def say(model=None, count=3):
    return Request(model=model, prompt="river stone", max_tokens=count)


def loaded(engine):
    return [status.info.id for status in engine.loaded()]


def test_a_model_loads_on_first_use_in_stages(start_engine, caplog):
    caplog.set_level(logging.INFO)
    engine = start_engine(standin("tiny-dense"))
    assert engine.model("tiny-dense").state == "unloaded"
    engine.generate(say())
    assert caplog.messages[:3] == [
        f"Loading tiny-dense: {s}" for s in ("weights", "context", "warm-up")
    ]
    status = engine.model("tiny-dense")
    assert (status.state, status.backend, status.context) == ("ready", "cpu", 2048)


def test_a_worker_imports_no_http_code_and_the_engine_no_llama_cpp():
    def imports(module):
        script = f"import sys, {module}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())

    foreign = {"fastapi", "pydantic", "httpx", "numpy", "keepwarm.server"}
    assert not imports("keepwarm.engine.worker.__main__") & foreign
    supervisor = imports("keepwarm.server.app, keepwarm.server.cli, keepwarm.engine.engine")
    assert "keepwarm.engine.runtimes.llama.native" not in supervisor


def test_a_crash_fails_that_models_requests_and_nothing_more(start_engine):
    engine = start_engine(standin("tiny-dense"), standin("tiny-hybrid"))
    doomed, bystander = (
        engine.stream(say("tiny-dense", 2000)),
        engine.stream(say("tiny-hybrid", 30)),
    )
    next(event for event in doomed if isinstance(event, ContentDelta))
    os.kill(engine.model("tiny-dense").pid, signal.SIGABRT)
    with pytest.raises(WorkerError, match="tiny-dense ended with SIGABRT"):
        list(doomed)
    assert gather(bystander).finished.statistics.completion_tokens == 30
    assert engine.generate(say("tiny-dense")).finished.reason == "length"


def test_a_model_that_cannot_fit_is_refused_with_the_numbers(start_engine):
    engine = start_engine(standin("tiny-dense"), max_memory=50 * 10**6)
    with pytest.raises(InsufficientMemoryError, match=r"needs about \d+ MB.*2048 tokens.*50 MB"):
        engine.generate(say())


def test_a_busy_model_finishes_before_it_makes_room_for_another(start_engine):
    files = standin("tiny-dense"), standin("tiny-hybrid")
    one = memory_needed(start_engine(*files).model("tiny-hybrid").info, 2048, None, 4)
    engine = start_engine(*files, max_memory=int(1.5 * one))
    engine.load("tiny-dense")
    pid = engine.model("tiny-dense").pid
    first, second = engine.stream(say("tiny-dense", 50)), engine.stream(say("tiny-hybrid"))
    reply = gather(second)
    assert not psutil.pid_exists(pid)
    assert (reply.finished.reason, loaded(engine)) == ("length", ["tiny-hybrid"])
    assert gather(first).finished.statistics.completion_tokens == 50


def test_an_idle_model_is_unloaded_and_the_one_used_last_is_preloaded(start_engine):
    folder = standin("tiny-dense").parent
    standin("tiny-hybrid")
    engine = start_engine(models=[folder], unload_after=0.5)
    with pytest.raises(InvalidRequestError, match="Name a model"):
        engine.generate(say())
    with engine.stream(say("tiny-hybrid")) as stream:
        pid = wait_until(lambda: engine.model("tiny-hybrid").pid)  # while it loads
        gather(stream)
    wait_until(lambda: not psutil.pid_exists(pid))
    engine = start_engine(models=[folder])
    engine.preload()
    assert loaded(engine) == ["tiny-hybrid"]


def test_the_queue_is_bounded(start_engine):
    engine = start_engine(standin("tiny-dense"), max_queue=2)
    streams = [engine.stream(say(count=2000)) for _ in range(2)]
    with pytest.raises(BusyError, match="max_queue"):
        engine.stream(say())
    streams[0].close()
    assert engine.generate(say()).finished.reason == "length"


def test_a_replaced_file_is_loaded_afresh_and_an_unloadable_one_is_named(start_engine, tmp_path):
    def replace_file(data):
        (temporary := tmp_path / "temporary").write_bytes(data)
        return temporary.replace(tmp_path / "m.gguf")

    engine = start_engine(replace_file(standin("tiny-dense").read_bytes()))
    engine.generate(say())
    replace_file(standin("tiny-dense", seed=1).read_bytes())
    assert engine.generate(say()).finished.statistics.cached_tokens == 0
    replace_file(standin("tiny-dense").read_bytes().replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"))
    with pytest.raises(ModelError, match=r"could not run m\.gguf.*blk\.1\.ffn_up"):
        engine.generate(say())


def test_an_unknown_backend_is_refused_with_a_list_of_the_known_ones(start_engine):
    with pytest.raises(ModelError, match=r"'abacus' is not in this build.*cpu"):
        start_engine(standin("tiny-dense"), defaults={"backend": "abacus"}).generate(say())


@pytest.mark.parametrize(("max_queue", "refused"), [(2, 8), (20, 0)])
def test_requests_for_two_models_with_room_for_one_are_grouped(
    start_engine, caplog, max_queue, refused
):
    caplog.set_level(logging.INFO)
    models = standin("tiny-dense"), standin("tiny-swa")
    room = max(memory_needed(describe((model,)), 2048, None, 4) for model in models)
    engine, streams = start_engine(*models, max_memory=room, max_queue=max_queue), []
    for model in models * 6:
        with suppress(BusyError):
            streams.append(engine.stream(say(model.stem)))
    assert [gather(stream).finished.reason for stream in streams] == ["length"] * (12 - refused)
    assert sum(message.startswith("Loaded ") for message in caplog.messages) == 2


@pytest.mark.parametrize("layers", [0, 10_000_000])
def test_an_impossible_number_of_layers_makes_a_model_unusable(start_engine, tmp_path, layers):
    engine = start_engine(write_gguf(tmp_path / "odd.gguf", own={"block_count": layers}))
    with pytest.raises(ModelError, match=f"claims {layers} layers"):
        engine.generate(say("odd"))
