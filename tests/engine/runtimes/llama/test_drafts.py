"""Drafts on the real llama.cpp. Their gain is measured in steps, not in time."""

import json
from unittest.mock import Mock

import pytest

from keepwarm import ContentDelta, Message, ModelSettings, Request, Sampling, Settings
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.worker.preprocessor import Preprocessor
from keepwarm.engine.worker.scheduler.drafts import DraftCost
from keepwarm.engine.worker.scheduler.job import RequestHandle
from keepwarm.engine.worker.scheduler.loop import Scheduler
from tests.real_models import smollm2

KEYS = ["is_a_member_of_the_european_union", "has_a_coast_on_the_atlantic_ocean"]
SCHEMA = {"properties": {key: {"type": "boolean"} for key in KEYS}, "required": KEYS}
SENTENCE = "The old lighthouse keeper climbed the stairs every evening to light the great lamp. "
REQUESTS = {
    "a grammar": {"messages": [Message("user", "Describe France.")], "json_schema": SCHEMA},
    "a repeat": {"prompt": SENTENCE * 3 + "The"},
}


@pytest.mark.parametrize("cause", REQUESTS)
def test_drafts_save_steps_and_leave_the_reply_as_it_was(cause, tmp_path, monkeypatch):
    # A cost that neither depends on this machine's load nor keeps the drafts short.
    monkeypatch.setattr(DraftCost, "observe", lambda cost, *_: setattr(cost, "relative", 0.02))
    settings = Settings(state=tmp_path, defaults=ModelSettings(threads=1, context=256))
    load = make_plan(Registry([smollm2("F16")], [], {}).scan()[0], settings, Choice()).load
    runtime = LlamaRuntime(load, lambda *_: None, lambda: "weights")
    request = Request(
        **REQUESTS[cause], max_tokens=100, sampling=Sampling(temperature=0), cache=False
    )

    def run():
        answers, steps = [], 0
        store = Store(tmp_path, runtime.kv_cache, Mock())
        scheduler = Scheduler(runtime, store, answers.extend)
        scheduler.submit(
            Preprocessor(runtime, load.settings, tmp_path).job(RequestHandle(0), request)
        )
        while scheduler.turn():
            steps += 1
        return "".join(a.text for _, a in answers if isinstance(a, ContentDelta)), steps

    drafted, few = run()
    runtime.longest_draft = 0
    plain, many = run()
    assert drafted == plain
    assert few < many / 2
    assert list(json.loads(plain)) == KEYS if cause == "a grammar" else "keeper climbed" in plain
