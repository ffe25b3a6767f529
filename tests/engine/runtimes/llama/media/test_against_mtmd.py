"""Our steps against mtmd's own way of decoding a file, which llama-server uses."""

import ctypes
from ctypes import c_bool, c_int32, c_size_t, c_void_p

import numpy as np
import pytest

from keepwarm import Media, Message, Request, Sampling
from keepwarm.engine.runtimes.llama.media.sources import Source
from keepwarm.engine.runtimes.llama.native import LIBRARIES, llama
from keepwarm.engine.runtimes.protocol import BatchEntry
from tests.companions import picture, seeing, tone
from tests.engine.runtimes.llama.in_process import InProcess

mtmd = ctypes.CDLL(str(next(LIBRARIES.glob("libmtmd.*"))))
mtmd.mtmd_input_chunks_get.restype = c_void_p
mtmd.mtmd_input_chunks_get.argtypes = c_void_p, c_size_t
mtmd.mtmd_input_chunks_size.argtypes = [c_void_p]
mtmd.mtmd_helper_eval_chunk_single.argtypes = *[c_void_p] * 3, *[c_int32] * 3, c_bool, c_void_p


def logprobs_by_mtmd(runtime, request, reply):
    context, preparer = runtime._context, runtime._preparer
    projector, position = preparer._projector, c_int32()

    def decode(tokens):
        context.step([BatchEntry(0, position.value, tokens, outputs=1)])
        position.value += len(tokens)

    runtime.kv_cache.wipe()
    first, *texts = runtime.render(request, 0).split("<__media__>")
    decode(preparer.vocabulary.tokenize(first))
    for media, text in zip(request.messages[0].media, texts, strict=True):
        chunks = projector._split(Source(media.data, media.kind))
        for index in range(mtmd.mtmd_input_chunks_size(chunks.handle)):
            chunk = mtmd.mtmd_input_chunks_get(chunks.handle, index)
            where = position.value, 0, runtime.batch, False, ctypes.byref(position)
            assert not mtmd.mtmd_helper_eval_chunk_single(
                projector._loaded(), context.handle, chunk, *where
            )
        decode(preparer.vocabulary.tokenize(text, whole=False))
    for token in reply:
        logits = llama.llama_get_logits_ith(context.handle, -1)
        logits = np.ctypeslib.as_array(logits, [preparer.vocabulary.size])
        yield logits[token] - np.logaddexp.reduce(logits.astype(float))
        decode([token])


@pytest.mark.parametrize(
    ("model", "second"),
    [
        ("tiny-dense", Media(tone(440), 9, "audio")),
        *((name, Media(picture(2, (96, 256)), 9)) for name in ("tiny-swa", "tiny-hybrid")),
    ],
    ids=["dense, with audio", "window, not causal", "hybrid, M-RoPE"],
)
def test_the_logits_are_those_of_mtmds_own_decoding(model, second, tmp_path):
    rig = InProcess(seeing(model), tmp_path, batch=None if model == "tiny-swa" else 32)
    question = Message(
        "user", "This, and that. Which is larger?", media=[Media(picture(1), 4), second]
    )
    greedy = {"max_tokens": 12, "sampling": Sampling(temperature=0)}
    request = Request(messages=[question], **greedy)
    scored, plain = (
        rig.run(each)[0] for each in (Request(messages=[question], logprobs=0, **greedy), request)
    )
    expected = logprobs_by_mtmd(rig.runtime, request, scored.job.tokens[-12:])
    np.testing.assert_allclose(scored.logprobs, list(expected), atol=0.02)
    assert plain.text == scored.text  # which the bridge decoded in a run
