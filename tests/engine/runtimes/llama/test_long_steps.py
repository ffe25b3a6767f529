"""A long step that the real llama.cpp drops halfway leaves every sequence as it was."""

import ctypes

import pytest

from keepwarm import Request, Sampling
from keepwarm.engine.runtimes.llama.native import llama
from tests.engine.runtimes.llama.in_process import InProcess
from tests.standins import standin


@pytest.mark.parametrize(
    ("name", "halfway"), [("tiny-dense", 25), ("tiny-swa", 70), ("tiny-hybrid", 70)]
)
def test_a_prompt_goes_on_after_a_dropped_step(name, halfway, tmp_path):
    model = InProcess(standin(name), tmp_path, batch=256, drafts=False)
    options = {"max_tokens": 8, "sampling": Sampling(temperature=0), "logprobs": 0}
    request = Request(prompt=list(range(1000, 1700)), **options)
    (unbroken,) = model.run(request)

    reply, nodes = model.submit(request), []
    model.scheduler.turn()

    @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
    def abort_at_one_node(_):
        nodes.append(None)
        return len(nodes) == halfway

    llama.llama_set_abort_callback(model.runtime._context.handle, abort_at_one_node, None)
    model.scheduler._pace.rate = 80
    model.scheduler.turn()
    assert len(nodes) == halfway, "the step was dropped"
    model.run()
    assert reply.logprobs == pytest.approx(unbroken.logprobs, abs=0.02)
