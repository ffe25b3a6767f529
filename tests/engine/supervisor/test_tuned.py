"""The file of tuning results, and how a model's load uses it."""

import json
import os
from dataclasses import replace

import pytest

from keepwarm import ModelSettings, Request, Sampling, Settings
from keepwarm.engine.hardware import host, threads
from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.models.describe import describe
from keepwarm.engine.supervisor import tuned
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice, recall, remember
from tests.standins import standin

TUNED = Choice(
    backend="cpu",
    decode_threads=Threads(2, (6, 7)),
    prefill_threads=Threads(8),
    flash_attention=False,
    batch=128,
)
VERSION_1 = """{"version": 1, "model": "m", "backend": "cpu", "flash_attention": false,
"decode_threads": {"count": 2, "cores": [6, 7]}, "prefill_threads": {"count": 8, "cores": []},
"batch": 128, "kv_type": null}"""


@pytest.fixture
def info():
    return describe((standin("tiny-dense"),))


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(host, "allowed_cores", lambda: set(range(8)))


def recalled(state, info, text):
    (tuned.make_folder(state) / tuned.file_name(info)).write_text(text)
    return recall(state, info)


def planned(info, tuned=TUNED, **own):
    return make_plan(info, Settings(defaults=ModelSettings(**own)), tuned).load


def test_it_is_remembered_by_device_and_by_model(tmp_path, info, monkeypatch):
    remember(tmp_path, info, TUNED)
    assert recall(tmp_path, replace(info, id="renamed")) == TUNED
    assert recall(tmp_path, replace(info, quantization="Q4_0")) == Choice()
    monkeypatch.setattr(tuned, "device", lambda: ["another"])
    assert recall(tmp_path, info) == Choice()


def test_a_file_of_the_first_version_opens(tmp_path, info):
    assert recalled(tmp_path, info, VERSION_1) == TUNED


def test_a_tuning_with_an_approximate_head_opens_and_the_head_is_deleted(
    start_engine, tmp_path, info
):
    state, fields = tmp_path / "state", json.loads(VERSION_1) | {"approximate_head": True}
    assert recalled(state, info, json.dumps(fields)) == TUNED
    for name in "0123abcd.head", "0123abcd.head.5f.77.tmp":
        (state / "tuning" / name).write_bytes(b"head")
    start_engine(*info.files)
    assert [file.name for file in (state / "tuning").iterdir()] == [tuned.file_name(info)]


@pytest.mark.parametrize("text", ["", "[1]", VERSION_1[:50], VERSION_1.replace(": 1,", ": 99,")])
def test_a_damaged_or_later_file_leaves_the_defaults(tmp_path, info, text):
    assert recalled(tmp_path, info, text) == Choice()


def test_a_bad_or_unknown_key_spoils_no_other(tmp_path, info):
    fields = json.loads(VERSION_1) | {"batch": -1, "decode_threads": {"count": 0}, "new": 1}
    expected = replace(TUNED, batch=None, decode_threads=None)
    assert recalled(tmp_path, info, json.dumps(fields)) == expected


@pytest.mark.usefixtures("eight_cores")
def test_the_users_settings_win(info):
    load = planned(info)
    assert (load.settings.batch, load.settings.flash_attention) == (128, False)
    assert load.decode_threads == Threads(2, (6, 7))
    assert load.prefill_threads == Threads(8, tuple(range(8)))

    load = planned(info, threads=3, batch=64, kv_type="q8_0")
    assert (load.settings.batch, load.settings.flash_attention) == (64, None)
    assert (load.decode_threads.count, load.prefill_threads.count) == (3, 3)
    assert planned(info, backend="cuda") == planned(info, Choice(), backend="cuda")


def test_cores_that_are_now_withheld_leave_the_default(info, monkeypatch):
    monkeypatch.setattr(host, "allowed_cores", lambda: {0, 1, 2, 3})
    assert planned(info).decode_threads == planned(info, Choice()).decode_threads


@pytest.mark.usefixtures("eight_cores")
def test_a_phone_tries_its_fastest_cores_and_all_of_them(tmp_path):
    for core, capacity in enumerate([300] * 4 + [800] * 3 + [1024]):
        (folder := tmp_path / f"sys/devices/system/cpu/cpu{core}").mkdir(parents=True)
        (folder / "cpu_capacity").write_text(str(capacity))
    assert str(threads.usual(root=tmp_path)) == "4 on cores 4-7"
    others = ["1 on cores 7", "2 on cores 4-7", "3 on cores 4-7", "8"]
    assert list(map(str, threads.alternatives(tmp_path))) == others


def test_a_model_runs_on_two_pools_though_its_tuned_backend_has_gone(start_engine, tmp_path, info):
    request = Request(prompt="A fox ran. " * 9, max_tokens=8, sampling=Sampling(temperature=0))
    request = replace(request, cache=False)
    untuned = start_engine(*info.files).generate(request)

    cores = sorted(host.allowed_cores())
    pools = {"decode_threads": Threads(1, cores[:1]), "prefill_threads": Threads(1, cores[-1:])}
    remember(tmp_path / "state", info, Choice(backend="unplugged", **pools))
    engine = start_engine(*info.files, defaults={"backend": None, "threads": None})
    assert engine.generate(request).message == untuned.message
    (status,) = engine.loaded()
    assert status.threads == 1
    if hasattr(os, "sched_getaffinity"):
        assert os.sched_getaffinity(status.pid) == {cores[0]}
