"""An NPU's export takes and gives integers, and may have a window. No CPU export does either."""

import numpy as np

from keepwarm.engine.models.pte.interface import interface_of
from keepwarm.engine.models.pte.program import Method, Program, Tensor
from keepwarm.engine.runtimes.executorch.qualcomm import QualcommDecoder

CONTEXT, WINDOW = 8, 3


def method(width):
    def tensors(kind, *shapes):
        return [Tensor(shape, kind, size=1) for shape in shapes]

    def cache(length):
        return tensors("uint8", (1, 1, 2, length), (1, 1, length, 2))

    ids, mask = tensors("int32", (1, width)), tensors("uint16", (1, 1, width, CONTEXT))
    outputs = tensors("uint16", (1, width, 2)) + cache(width)
    return Method(ids + mask + mask + ids + cache(CONTEXT - width), outputs, frozenset(), 0, {})


class Echo:
    """A token's keys, values and logits are its id."""

    def run(self, inputs):
        self.inputs = inputs
        rows = np.repeat(inputs[0][..., None], 2, -1)
        values = rows[None].astype(np.uint8)
        return [rows.astype(np.uint16), values.swapaxes(-1, -2), values]


def picture(mask):
    return ["".join({65535: "x", 0: "."}[cell] for cell in row) for row in mask[0, 0]]


def test_masks_caches_and_logits_are_as_qualcomms_runner_has_them():
    constants = {
        "get_sliding_window": [WINDOW],
        "get_logits_scale": [0.5],
        "get_logits_zero_point": [100],
    }
    program = Program({"kv_forward": method(1), "prefill_forward": method(3)}, constants, (), 0)
    decode, prefill = Echo(), Echo()
    decoder = QualcommDecoder(lambda: [decode, prefill], program, interface_of(program))

    assert decoder.read([10, 20, 30, 40], 0)[0] == 3
    count, logits = decoder.read([40, 50], 3)
    assert (count, logits.tolist()) == (2, [-25, -25])
    tokens, whole, window, positions, *_ = prefill.inputs
    assert (tokens.tolist(), positions.tolist()) == ([[40, 50, 0]], [[3, 4, 5]])
    assert picture(whole) == ["xxx..x..", "xxx..xx.", "xxx..xxx"]
    assert picture(window) == [".xx..x..", "..x..xx.", ".....xxx"]

    decoder.read([60], 5)
    _, whole, window, _, keys, values = decode.inputs
    assert (picture(whole), picture(window)) == (["xxxxx..x"], ["...xx..x"])
    assert keys[0, 0, 0].tolist() == values[0, 0, :, 0].tolist() == [10, 20, 30, 40, 50, 60, 0]
    assert decoder.read([70, 80], 6)[0] == 1, "the prefill method's cache is too short for that"
