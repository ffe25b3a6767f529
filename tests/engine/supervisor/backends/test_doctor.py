"""`keepwarm doctor`, as a user runs it."""

import os

import pytest

from tests.standins import ROOT


@pytest.fixture
def user(user):
    del user.env["KEEPWARM_BACKEND"]
    return user


def backend(findings, name):
    (found,) = (one for one in findings["backends"] if one["name"] == name)
    return found


def test_it_shows_the_device_the_build_and_the_folders(user):
    user.add_model("tiny-dense")
    found = user.json("doctor")
    assert found["allowed_cores"] == sorted(os.sched_getaffinity(0))
    assert found["patches"] == sorted(patch.stem for patch in ROOT.glob("patches/*.patch"))
    assert backend(found, "rpc")["unused_because"] == "No servers are named with --rpc."

    shown = " ".join(user.run("doctor").split())
    assert f"{found['cpu_library']}: {found['instruction_sets'][0]}" in shown
    assert f"models {user.models}: " in shown
    assert f"state {user.state}: not there yet" in shown


@pytest.mark.parametrize(("fault", "reason"), [("absent", "no device"), ("driver", "SIGABRT")])
def test_it_says_why_a_backend_is_unused(set_fault, user, fault, reason):
    assert backend(user.json("doctor"), "mock")["unused_because"] is None
    assert (
        "choose cpu" in backend(user.json("doctor", "--backend", "CPU"), "mock")["unused_because"]
    )
    set_fault(fault)
    assert reason in backend(user.json("doctor"), "mock")["unused_because"]


def test_it_shows_and_forgets_what_was_set_aside(set_fault, user):
    user.add_model("tiny-dense")
    set_fault("wrong")
    user.run("chat", "tiny-dense", "Hello", "--max-tokens", 1, "--context", 256)
    (reason,) = backend(user.json("doctor"), "mock")["set_aside"]
    assert reason.startswith("tiny-dense: Its results differ from the CPU's")
    assert backend(user.json("doctor", "--forget"), "mock")["set_aside"] == []


def test_it_shows_and_forgets_a_cpu_path_that_was_set_aside(set_cpu_fault, user):
    user.add_model("tiny-dense")
    set_cpu_fault("default illegal")
    user.run("chat", "tiny-dense", "Hello", "--max-tokens", 1, "--context", 256)
    shown = " ".join(user.run("doctor").split())
    assert (
        "kernels stock-matrices Set aside: libggml-cpu-mock.so with KEEPWARM_KERNELS=default: "
        in shown
    )
    assert "SIGILL" in shown
    found = user.json("doctor", "--forget")
    assert (found["cpu_kernels"], found["cpu_set_aside"]) == ("default", [])
