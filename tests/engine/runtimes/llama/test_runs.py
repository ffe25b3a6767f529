"""Runs of steps, and a device's shortlist, give the replies of plain steps on every logit."""

import math
from dataclasses import replace
from unittest.mock import patch

import pytest

from keepwarm import InvalidRequestError, Request, Sampling
from tests.engine.runtimes.llama.in_process import InProcess
from tests.engine.sessions.logits import prose
from tests.standins import standin


def asking(seed, **options):
    sampling = Sampling(seed=seed, repeat_penalty=1.1 if seed % 2 else None)
    return Request(**{"prompt": prose(20, seed), "max_tokens": 40, "sampling": sampling} | options)


def quick(path, folder, **own):
    model = InProcess(path, folder, drafts=False, **own)
    model.runtime.runner.slowest_step = math.inf
    return model


def in_plain_steps(model, *requests):
    with patch.object(model.runtime, "runner", None):
        return model.run(*requests)


MIXES = {
    "one": [asking(1)],
    "several": [asking(1), asking(2, max_tokens=17), asking(3, ignore_eos=True)],
    "a grammar": [asking(1), asking(2, grammar="root ::= [a-f ]{50}"), asking(3)],
}


@pytest.mark.parametrize("requests", MIXES.values(), ids=MIXES)
def test_a_run_gives_the_same_replies_in_fewer_turns(tiny, tmp_path, requests):
    model = quick(tiny, tmp_path)
    expected, turns = [reply.job.tokens for reply in in_plain_steps(model, *requests)], model.steps
    with patch("keepwarm.engine.worker.scheduler.steps.LONGEST_DELAY", 60):
        assert [reply.job.tokens for reply in model.run(*requests)] == expected
    assert model.steps < turns / 3


def test_a_stop_string_takes_back_what_a_run_decoded_after_it(tiny, tmp_path):
    model = quick(tiny, tmp_path)
    whole, other = (reply.text for reply in in_plain_steps(model, asking(1), asking(2)))
    stop = whole[len(whole) // 2 :][:8]
    cut, beside = model.run(asking(1, stop=[stop]), asking(2))
    assert cut.text == whole[: whole.index(stop)]
    assert beside.text[:20] == other[:20]
    assert beside.job.generated == 40


def test_a_grammar_that_fails_in_a_run_fails_alone(tmp_path):
    model = quick(standin("tiny-dense"), tmp_path)
    hopeless = asking(1, grammar='root ::= "aaaa" x\nx ::= "a" x x | "a" x "a" x', max_tokens=300)
    failed, beside = model.run(hopeless, asking(2))
    assert isinstance(failed.events[-1], InvalidRequestError)
    assert beside.job.generated == 40


@pytest.mark.parametrize("requests", MIXES.values(), ids=MIXES)
def test_a_shortlist_changes_no_reply(tiny, tmp_path, requests):
    model = quick(tiny, tmp_path)
    expected = [reply.job.tokens for reply in model.run(*requests)]
    context = model.runtime._context
    context.shortlists = True  # as on a GPU
    assert [reply.job.tokens for reply in model.run(*requests)] == expected
    assert context.logits(0)[1] in (64, 128)
    (scored,) = model.run(replace(requests[0], logprobs=1, max_tokens=3))
    assert (len(scored.logprobs), context.logits(0)[1]) == (3, 0)
